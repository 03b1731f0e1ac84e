/* Some networks amplify every rounding until a plain evaluation says little of their outputs, as batch norms over two
 * values do. Being no worse than that proves nothing. With smaller weights they are steady, so that is where a plan is
 * held to a bound that it could miss. */
#ifndef TUNEFORK_GPU_WORKER_DAMPING_H
#define TUNEFORK_GPU_WORKER_DAMPING_H

#include "gpu/worker/oracle.h"

/* If rounding spoils this answer, and halving the weights often enough mends that, gives the oracle its `damping`.
 * Tries once. May run the reference. */
bool damping_begin(Oracle *oracle, const Answer *answer);
/* Whether rounding spoils an answer that has weights to halve. */
bool damping_is_needed(const Oracle *oracle, const Answer *answer);
/* Gives a drawing more damping: the oracle's, or as much as makes it steady. False if none does. May run the reference.
 */
bool damping_apply(Oracle *oracle, Drawing *drawing);

#endif
