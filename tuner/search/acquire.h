/* From what is known to what to try next: costs become targets, and candidates are scored by expected improvement. */
#ifndef TUNEFORK_SEARCH_ACQUIRE_H
#define TUNEFORK_SEARCH_ACQUIRE_H

#include "search/pool.h"

/* From 0 for the best of each origin down to -1 for its slow ones and its failures, which is how the surrogate learns
 * to keep away from them. `count` is at most PROCESS_MAX_ROWS. */
void acquire_targets(const Evidence *evidence, size_t count, double *targets);

/* The pool's most promising candidate, given the process's rows; NULL when all are taken. May add to the pool. */
const Config *acquire_best(Pool *pool, const Evidence *rows);
/* The best that is not yet taken, by the scores that acquire_best last gave. */
const Config *acquire_runner_up(const Pool *pool);

#endif
