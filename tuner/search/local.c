/* Two strategies that hold one configuration and try its neighbours. `local` moves only to a better one, and starts
 * afresh when none is left; `annealing` also accepts a worse one, less readily as it cools.
 *
 * Results may come late, so each is judged against the configuration held when it arrives. */
#include <math.h>

#include "search/strategy.h"

enum {
    /* A start is the best of this many random trials. */
    STARTING_TRIALS = 8,
    COOLING_TRIALS = 100,
    PATIENCE_PER_AXIS = 6,
};

/* At first a 20% slowdown is accepted one time in three; at the end, a 0.5% one. */
static const double hottest = 0.17, coldest = 0.005;

typedef struct {
    Config held;
    double cost;      /* 0 while nothing is held */
    size_t draws;     /* since the last start */
    size_t fruitless; /* neighbours proposed since the last move */
} Walker;

static bool propose_neighbour(void *state, Subspace *subspace, Config *config) {
    Walker *walker = state;
    if (walker->draws >= STARTING_TRIALS && walker->cost > 0) {
        if (walker->fruitless++ < PATIENCE_PER_AXIS * subspace->axis_count &&
            subspace_neighbour(subspace, &walker->held, config))
            return true;
        *walker = (Walker){0};
    }
    walker->draws++;
    return false;
}

static void consider(Walker *walker, const Config *config, double cost, double tolerated_ratio) {
    if (isfinite(cost) && (walker->cost == 0 || cost < walker->cost * tolerated_ratio)) {
        walker->held = *config;
        walker->cost = cost;
        walker->fruitless = 0;
    }
}

static void observe_greedily(void *state, Subspace *subspace, const Config *config, double cost) {
    (void)subspace;
    consider(state, config, cost, 1);
}

/* Metropolis's rule on the logarithm of the cost, so that units do not matter. The temperature falls in cycles, since
 * a run may be stopped at any time. */
static void observe_with_heat(void *state, Subspace *subspace, const Config *config, double cost) {
    double progress = (double)(subspace->observed_count % COOLING_TRIALS) / COOLING_TRIALS;
    double temperature = hottest * pow(coldest / hottest, progress);
    consider(state, config, cost, pow(1 - random_unit(&subspace->random), -temperature));
}

const Strategy strategy_local = {
    .name = "local", .state_bytes = sizeof(Walker), .propose = propose_neighbour, .observe = observe_greedily};
const Strategy strategy_annealing = {
    .name = "annealing", .state_bytes = sizeof(Walker), .propose = propose_neighbour, .observe = observe_with_heat};
