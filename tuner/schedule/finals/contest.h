/* A few variants and the library baselines, timed by turns on one GPU and then validated on fresh inputs. It is the
 * only source of the figures in a result: a search's own timings just decide who enters. */
#ifndef TUNEFORK_SCHEDULE_FINALS_CONTEST_H
#define TUNEFORK_SCHEDULE_FINALS_CONTEST_H

#include "schedule/finals/contest_state.h"

/* With no contestant and no deadline. */
Contest contest_make(ContestKind kind, Testbed *testbed, const TrialIndex *trials, bool hurried, Sanitizing sanitizing);
/* Enters a configuration of the present space, with the stages of its latest trial; or a stored entry of a result. NULL
 * when the script fails. */
Contestant *contest_enter(Contest *contest, const Config *config, Error *error);
Contestant *contest_enter_stored(Contest *contest, const cJSON *entry, Standing standing, Error *error);
/* Enters the baselines, and runs. A contestant that faults or hangs is out, and the others start over. */
bool contest_run(Contest *contest, Error *error);
/* Has the worker load the problem and choose the baselines' algorithms now, which spares the finals that time. */
bool contest_prepare_baselines(Testbed *testbed, Error *error);
/* Leaves it ready for other contestants. */
void contest_free(Contest *contest);

/* What one of its plan's calls took, from `steps_ns`. */
double contestant_call_ns(const Contestant *contestant, size_t call);
/* The valid baseline that costs least, or NULL. */
const Contestant *contest_baseline(const Contest *contest);
/* An entry of a result, as docs/formats.md describes it. */
cJSON *contestant_encode(const Contest *contest, const Contestant *contestant);

#endif
