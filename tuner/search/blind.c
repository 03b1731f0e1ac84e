/* The two strategies that never look at a cost. */
#include "search/strategy.h"

static bool propose_next(void *state, Subspace *subspace, Config *config) {
    (void)state;
    return subspace_walk(subspace, config);
}

static bool propose_any(void *state, Subspace *subspace, Config *config) {
    (void)state;
    return subspace_draw(subspace, config);
}

const Strategy strategy_exhaustive = {.name = "exhaustive", .propose = propose_next};
const Strategy strategy_random = {.name = "random", .propose = propose_any};
