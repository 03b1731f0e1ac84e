/* Compiling ahead. A network's first steps wait for each other: references, captured inputs, each stage's default,
 * the whole, the next sketch. What they will compile is known from the start, so idle cores do it meanwhile. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_PRECOMPILE_H
#define TUNEFORK_SCHEDULE_NETWORK_PRECOMPILE_H

#include "schedule/network/sketch.h"

/* For the task's default and its first `count` starts, except those that the trial index has. */
bool precompile_starts(Testbed *task, const TrialIndex *trials, size_t count, Error *error);
/* For a new sketch: its own launches, and the reference and the default of each problem. */
bool precompile_sketch(const Testbed *task, const Plan *outline, Error *error);
/* What a new sketch's regions will try first, as far as the budget reaches. See precompile_vetting too. */
bool precompile_regions(const Parts *parts, const Sketch *sketch, size_t budget, Error *error);
/* The regions' leaders with their blocks and warps delayed. Those compiles must be forgotten before the task closes. */
bool precompile_vetting(const Parts *parts, Error *error);
/* The same for a small graph's present leaders, once each, while its last trials compile. */
bool precompile_leaders(const Parts *parts, Error *error);
/* Lowers the baselines, which the finals will want. */
bool precompile_baselines(const Testbed *task, Error *error);

#endif
