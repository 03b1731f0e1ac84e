/* The open configurations that the surrogate weighs, in place of a domain too large to list: random ones, neighbours of
 * good ones, and those that scored best before. Candidate i here is candidate i of the process. */
#ifndef TUNEFORK_SEARCH_POOL_H
#define TUNEFORK_SEARCH_POOL_H

#include "search/gaussian_process.h"

typedef struct {
    Config config;
    bool taken;
    float score;
} Candidate;

/* It starts zeroed, and is renewed before any other use. */
typedef struct {
    Subspace *subspace;
    GaussianProcess *process;
    Candidate candidates[PROCESS_MAX_CANDIDATES];
    size_t count;
    DigestMap places;
} Pool;

void pool_free(Pool *pool);
/* After the process was cleared: keeps the best scorers, and replaces the rest with a random sample. */
void pool_renew(Pool *pool, Subspace *subspace, GaussianProcess *process);
/* Each ignores what is not open or is already there, and everything once the pool is full. */
void pool_offer(Pool *pool, const Config *config);
void pool_offer_mutants(Pool *pool, const Config *centre, size_t mutations, size_t count);
/* The changes of one parameter, and some of two or three, which constraints often require. */
void pool_offer_neighbours(Pool *pool, const Config *centre);
void pool_take(Pool *pool, const Config *config);

#endif
