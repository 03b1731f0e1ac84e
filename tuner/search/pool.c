#include "search/pool.h"

#include <stdlib.h>

enum {
    KEPT_CANDIDATES = 200,
    SAMPLED_CANDIDATES = 600,
    /* A domain that could not be counted may need hundreds of script calls for one sample. */
    COSTLY_SAMPLED_CANDIDATES = 60,
    MOST_SINGLE_CHANGES = 200,
    MULTIPLE_CHANGES = 30,
};

void pool_free(Pool *pool) {
    digest_map_free(&pool->places);
}

void pool_offer(Pool *pool, const Config *config) {
    Digest key = config_digest(config);
    if (pool->count == PROCESS_MAX_CANDIDATES || digest_map_get(&pool->places, key, NULL) ||
        !subspace_is_open(pool->subspace, config))
        return;
    digest_map_put(&pool->places, key, pool->count);
    process_add_candidate(pool->process, config);
    pool->candidates[pool->count++] = (Candidate){.config = *config};
}

void pool_offer_mutants(Pool *pool, const Config *centre, size_t mutations, size_t count) {
    for (size_t i = 0; i < count; i++) {
        Config mutant = *centre;
        for (size_t k = 0; k < mutations; k++)
            subspace_mutate(pool->subspace, &mutant);
        pool_offer(pool, &mutant);
    }
}

void pool_offer_neighbours(Pool *pool, const Config *centre) {
    const Subspace *subspace = pool->subspace;
    size_t single_changes = 0;
    for (size_t i = 0; i < subspace->axis_count; i++)
        single_changes += subspace->axes[i].value_count - 1;
    if (single_changes > MOST_SINGLE_CHANGES)
        pool_offer_mutants(pool, centre, 1, MOST_SINGLE_CHANGES);
    else
        for (size_t i = 0; i < subspace->axis_count; i++)
            for (size_t position = 0; position < subspace->axes[i].value_count; position++) {
                Config changed = *centre;
                changed.positions[subspace->axes[i].parameter] = (uint16_t)position;
                pool_offer(pool, &changed);
            }
    pool_offer_mutants(pool, centre, 2, MULTIPLE_CHANGES);
    pool_offer_mutants(pool, centre, 3, MULTIPLE_CHANGES);
}

static int best_scoring_first(const void *left, const void *right) {
    const Candidate *first = left;
    const Candidate *second = right;
    if (first->score != second->score)
        return first->score > second->score ? -1 : 1;
    return config_compare(&first->config, &second->config);
}

void pool_renew(Pool *pool, Subspace *subspace, GaussianProcess *process) {
    pool->subspace = subspace;
    pool->process = process;
    size_t old_count = pool->count;
    qsort(pool->candidates, old_count, sizeof *pool->candidates, best_scoring_first);
    digest_map_free(&pool->places);
    pool->count = 0;
    Config config;
    for (size_t i = 0; i < old_count && pool->count < KEPT_CANDIDATES; i++) {
        config = pool->candidates[i].config;
        pool_offer(pool, &config);
    }
    size_t samples = domain_size(subspace->domain).exact ? SAMPLED_CANDIDATES : COSTLY_SAMPLED_CANDIDATES;
    for (size_t i = 0; i < samples && domain_sample(subspace->domain, &subspace->random, &config); i++)
        pool_offer(pool, &config);
}

void pool_take(Pool *pool, const Config *config) {
    size_t place = 0;
    if (digest_map_get(&pool->places, config_digest(config), &place))
        pool->candidates[place].taken = true;
}
