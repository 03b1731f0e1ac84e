/* How far from the truth a plain evaluation lands, for each element of an answer: the root mean square over a few runs.
 * A reference of operators is run with its values rounded at random (tuner/graph/rounding.lua). One that is a kernel is
 * run on inputs that are nudged both ways, which shows its own rounding and what that of its inputs would do. */
#ifndef TUNEFORK_GPU_WORKER_DEVIATION_H
#define TUNEFORK_GPU_WORKER_DEVIATION_H

#include "gpu/worker/oracle.h"

enum { FIRST_RUNS = 4 };
/* Beyond this typical deviation, an output of zeros would pass. */
#define USELESS_DEVIATION 0.1

/* Whether a real output's typical deviation is known, and above the limit. */
bool deviation_exceeds(const Problem *problem, const Answer *answer, const Tensor *tensor, double limit);
/* Whether this answer's can be known. */
bool deviation_is_knowable(const Oracle *oracle, const Answer *answer);
/* Adds runs: one at first, more on each call, and then, on twisted inputs, some with magnified roundings. False
 * when it added none. Leaves the tensors that a variant wrote as they are, and overwrites the other inputs and the
 * scratch memory. */
bool deviation_refine(Oracle *oracle, Answer *answer);
/* A plain evaluation that is none of those behind the deviations, with the same effects. It lasts until the reference
 * runs again. For an answer that has had magnified runs. */
const Answer *deviation_run_afresh(Oracle *oracle, const Answer *answer, uint64_t number);

#endif
