/* The two strategies that never look at a cost. */
#include "search/strategy.h"

static bool propose_next(void *state, Field *field, Config *config) {
    (void)state;
    return field_walk(field, config);
}

static bool propose_any(void *state, Field *field, Config *config) {
    (void)state;
    return field_draw(field, config);
}

const Strategy strategy_exhaustive = {.name = "exhaustive", .propose = propose_next};
const Strategy strategy_random = {.name = "random", .propose = propose_any};
