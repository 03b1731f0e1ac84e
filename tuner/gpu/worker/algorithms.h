/* Finds the fastest algorithm for each library call of a baseline. */
#ifndef TUNEFORK_GPU_WORKER_ALGORITHMS_H
#define TUNEFORK_GPU_WORKER_ALGORITHMS_H

#include "gpu/worker/entries.h"

/* `chosen` remembers them, since equal calls recur from layer to layer and from one baseline to the next. A candidate
 * that is not done by the deadline is rejected. */
void algorithms_choose(Candidate *candidate, Oracle *oracle, Timer *timer, DigestMap *chosen, double deadline_s);

#endif
