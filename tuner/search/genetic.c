/* A steady-state genetic search: each result displaces the worst of the population, so no generation is waited for. */
#include <math.h>

#include "search/strategy.h"

enum {
    /* Small, because budgets are hundreds of trials. */
    POPULATION = 16,
    TOURNAMENT = 3,
    BREEDING_TRIES = 16,
    MUTATE_ONE_IN = 2,
    IMMIGRATE_ONE_IN = 16, /* a random configuration, so that values lost from the population return */
};

typedef struct {
    Config members[POPULATION];
    double costs[POPULATION];
    size_t count;
} Population;

static const Config *pick_parent(const Population *population, Random *random) {
    size_t winner = random_below(random, population->count);
    for (size_t i = 1; i < TOURNAMENT; i++) {
        size_t rival = random_below(random, population->count);
        if (population->costs[rival] < population->costs[winner])
            winner = rival;
    }
    return &population->members[winner];
}

static bool breed(void *state, Subspace *subspace, Config *config) {
    const Population *population = state;
    if (subspace->trial_count < POPULATION || population->count < 2 ||
        !random_below(&subspace->random, IMMIGRATE_ONE_IN))
        return false;
    for (size_t i = 0; i < BREEDING_TRIES; i++) {
        *config = *pick_parent(population, &subspace->random);
        const Config *other = pick_parent(population, &subspace->random);
        uint64_t inherited = random_next(&subspace->random);
        for (size_t parameter = 0; parameter < CONFIG_MAX_PARAMETERS; parameter++)
            if (inherited >> parameter & 1)
                config->positions[parameter] = other->positions[parameter];
        if (!random_below(&subspace->random, MUTATE_ONE_IN))
            subspace_mutate(subspace, config);
        if (subspace_is_open(subspace, config))
            return true;
    }
    return subspace_neighbour(subspace, pick_parent(population, &subspace->random), config);
}

static void admit(void *state, Subspace *subspace, const Config *config, double cost) {
    (void)subspace;
    Population *population = state;
    if (!isfinite(cost))
        return;
    size_t place = 0;
    if (population->count < POPULATION) {
        place = population->count++;
    } else {
        for (size_t i = 1; i < POPULATION; i++)
            if (population->costs[i] > population->costs[place])
                place = i;
        if (cost >= population->costs[place])
            return;
    }
    population->members[place] = *config;
    population->costs[place] = cost;
}

const Strategy strategy_genetic = {
    .name = "genetic", .state_bytes = sizeof(Population), .propose = breed, .observe = admit};
