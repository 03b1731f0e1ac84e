/* Compiling ahead. A network's first steps wait for each other: references, captured inputs, each stage's default,
 * the whole, the next sketch. What they will compile is known from the start, so idle cores do it meanwhile. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_PRECOMPILE_H
#define TUNEFORK_SCHEDULE_NETWORK_PRECOMPILE_H

#include "schedule/trial_index.h"

/* For the task's default and its first `count` starts, except those that the trial index has. Of a region's starts,
 * only as many as the budget reaches. */
bool precompile_starts(Testbed *task, const TrialIndex *trials, size_t count, size_t budget, Error *error);
/* For a new sketch: its own launches, and the reference and the default of each problem. */
bool precompile_sketch(const Testbed *task, const Plan *outline, Error *error);
/* Lowers the baselines, which the finals will want. */
bool precompile_baselines(const Testbed *task, Error *error);

#endif
