/* The checks that are too slow for every finalist, and so fall on those that a contest would store: every stress set, a
 * run with blocks and warps delayed, and compute-sanitizer. A network's stages get them too, and the general variant
 * also gets odd sizes. One that fails is out like any other, and the next in line is vetted. */
#ifndef TUNEFORK_SCHEDULE_FINALS_VETTING_H
#define TUNEFORK_SCHEDULE_FINALS_VETTING_H

#include "schedule/finals/contest_state.h"

/* Of a contest whose contestants have been timed. A hurried one gets the stress sets alone. */
bool vetting_run(Contest *contest, Error *error);
/* Whether it passed all of that, in this contest or an earlier one of the testbed's. */
bool vetting_has_passed(const Contest *contest, const Contestant *contestant);

/* A probe of no contestant's. Its owner's trial becomes the verdict. */
typedef struct {
    Probe *probe;
    const cJSON *entry; /* with its variant's, it also meets the delays and the sanitizer; else the input sets alone */
} VettingCase;

/* `all` has the probes. The contest gives the settings and the testbed, which has the problem again afterwards. */
bool vetting_run_cases(Contest *contest, Probes *all, const VettingCase *cases, size_t count, Error *error);

#endif
