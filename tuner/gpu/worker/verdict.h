/* Whether an output's values are right: within the class's bound, or no worse than a few times what a plain evaluation
 * makes of the same inputs, overall, in each row and in each element. */
#ifndef TUNEFORK_GPU_WORKER_VERDICT_H
#define TUNEFORK_GPU_WORKER_VERDICT_H

#include "gpu/worker/oracle.h"

typedef struct {
    double error; /* relative, over the whole output */
    /* How much larger than the answer it is on the whole, beyond what chance explains; 0 where that is not judged. */
    double drift;
} Verdict;

/* If not, appends why. May run the reference, with the effects of deviation_refine. */
bool verdict_on_output(Oracle *oracle, Answer *answer, const Tensor *tensor, unsigned poison, Verdict *verdict,
                       Text *why);
/* Whether `values` are within the class's bound of the answer. Runs no reference. */
bool verdict_is_within_bound(Oracle *oracle, const Answer *answer, const Tensor *tensor, SupportArray values);

#endif
