/* From a search's trials to a stored result: the shortlist meets the incumbents and the baselines in a contest, the
 * disqualified are recorded and replaced, and the winner is written to the journal and the winners file. */
#ifndef TUNEFORK_SCHEDULE_FINALS_FINALS_H
#define TUNEFORK_SCHEDULE_FINALS_FINALS_H

#include "schedule/finals/contest.h"
#include "store/store.h"

/* What the finals need to know of a task's stages. */
typedef struct {
    const TrialIndex *const *indexes; /* the task's own, and each problem's */
    size_t trial_index_count;
    const cJSON *untuned; /* the entry of the default network; NULL when that is none, or is known to fail */
    void *context;
    /* Why a stored entry cannot win: it runs a variant that failed as a stage. NULL when it may. */
    const char *(*objection)(void *context, const cJSON *entry);
    bool (*describe)(void *context, const Contestant *winner, Arena *arena, ResultNetwork *network, Error *error);
} FinalsStages;

typedef struct {
    Store *store;
    const cJSON *provenance;   /* of the run */
    const Result *last_result; /* as stored when the search began; may be NULL */
    double deadline_s;         /* infinite without --time */
    Sanitizing sanitizing;
    bool hurried;
    bool retime; /* even when nothing has changed since the stored result */
    bool profile;
    bool provisional;           /* the search goes on, so a stored result that is no worse is left as it is */
    const FinalsStages *stages; /* NULL for a task that has none */
} FinalsSettings;

/* What a result of the testbed is a result of. */
Digest finals_subject(const Testbed *testbed);
/* The caller frees the result. `*reused` says that it is the stored one. If nothing is valid it has no winner, and what
 * was stored is only marked as failed or stale. */
Result *finals_run(Testbed *testbed, TrialIndex *trials, const FinalsSettings *settings, bool *reused, Error *error);

#endif
