#include "search/subspace.h"

#include <math.h>
#include <stdlib.h>

enum {
    STATE_MASK = 3,
    /* Draws that all hit tried configurations mean that few are left, and the walk finds those sooner. */
    DRAW_TRIES = 64,
    /* Where the walk may have given up early, only sampling can tell that the domain is used up. */
    LAST_DRAW_TRIES = 1000,
    NEIGHBOUR_MUTATIONS = 3,
    NEIGHBOUR_TRIES_PER_AXIS = 8,
};

static int compare_positions(const void *left, const void *right, void *values) {
    double first = ((const Value *)values)[*(const uint16_t *)left].number;
    double second = ((const Value *)values)[*(const uint16_t *)right].number;
    return (first > second) - (first < second);
}

static Axis make_axis(const Family *family, size_t index) {
    const Parameter *parameter = &family->parameters[index];
    Axis axis = {.parameter = index, .value_count = parameter->value_count, .ordered = true};
    axis.rank_of = memory_new(axis.value_count, sizeof *axis.rank_of);
    axis.position_of = memory_new(axis.value_count, sizeof *axis.position_of);
    for (size_t i = 0; i < axis.value_count; i++) {
        axis.position_of[i] = (uint16_t)i;
        axis.ordered &= parameter->values[i].kind == VALUE_NUMBER;
    }
    if (axis.ordered)
        qsort_r(axis.position_of, axis.value_count, sizeof *axis.position_of, compare_positions, parameter->values);
    for (size_t i = 0; i < axis.value_count; i++)
        axis.rank_of[axis.position_of[i]] = (uint16_t)i;
    return axis;
}

void subspace_init(Subspace *subspace, Domain *domain, uint64_t seed) {
    *subspace = (Subspace){.domain = domain, .random = {seed}, .best_cost = INFINITY, .mark_capacity = 64};
    subspace->marks = memory_new(subspace->mark_capacity, sizeof *subspace->marks);
    const Family *family = domain_family(domain);
    for (size_t i = 0; i < family->parameter_count; i++)
        if (family->parameters[i].value_count > 1)
            subspace->axes[subspace->axis_count++] = make_axis(family, i);
}

void subspace_free(Subspace *subspace) {
    for (size_t i = 0; i < subspace->axis_count; i++) {
        free(subspace->axes[i].rank_of);
        free(subspace->axes[i].position_of);
    }
    free(subspace->marks);
}

static uint64_t fingerprint(const Subspace *subspace, const Config *config) {
    size_t length = domain_family(subspace->domain)->parameter_count * sizeof *config->positions;
    return digest_bytes(config->positions, length).low & ~(uint64_t)STATE_MASK;
}

static uint64_t *find_mark(const Subspace *subspace, uint64_t key) {
    size_t mask = subspace->mark_capacity - 1;
    size_t at = key >> 2 & mask;
    while (subspace->marks[at] && (subspace->marks[at] ^ key) > STATE_MASK)
        at = (at + 1) & mask;
    return &subspace->marks[at];
}

static void set_state(Subspace *subspace, const Config *config, TrialState state) {
    if (4 * subspace->trial_count >= 3 * subspace->mark_capacity) {
        uint64_t *old = subspace->marks;
        size_t old_capacity = subspace->mark_capacity;
        subspace->mark_capacity *= 2;
        subspace->marks = memory_new(subspace->mark_capacity, sizeof *subspace->marks);
        for (size_t i = 0; i < old_capacity; i++)
            if (old[i])
                *find_mark(subspace, old[i]) = old[i];
        free(old);
    }
    uint64_t key = fingerprint(subspace, config);
    uint64_t *mark = find_mark(subspace, key);
    subspace->trial_count += !*mark;
    *mark = key | state;
}

TrialState subspace_state(const Subspace *subspace, const Config *config) {
    return (TrialState)(*find_mark(subspace, fingerprint(subspace, config)) & STATE_MASK);
}

void subspace_mark_pending(Subspace *subspace, const Config *config) {
    set_state(subspace, config, TRIAL_PENDING);
}

void subspace_mark_observed(Subspace *subspace, const Config *config, double cost) {
    set_state(subspace, config, TRIAL_OBSERVED);
    subspace->observed_count++;
    if (cost < subspace->best_cost) {
        subspace->best_cost = cost;
        subspace->best = *config;
    }
}

bool subspace_is_open(Subspace *subspace, const Config *config) {
    return subspace_state(subspace, config) == TRIAL_UNTRIED && domain_allows(subspace->domain, config);
}

bool subspace_walk(Subspace *subspace, Config *config) {
    if (subspace->walk_state == WALK_UNSTARTED)
        subspace->walk_state = domain_first(subspace->domain, &subspace->walk_cursor) ? WALK_STARTED : WALK_ENDED;
    while (subspace->walk_state == WALK_STARTED && subspace_state(subspace, &subspace->walk_cursor) != TRIAL_UNTRIED)
        if (!domain_next(subspace->domain, &subspace->walk_cursor))
            subspace->walk_state = WALK_ENDED;
    *config = subspace->walk_cursor;
    return subspace->walk_state == WALK_STARTED;
}

static bool sample_untried(Subspace *subspace, size_t tries, Config *config) {
    for (size_t i = 0; i < tries && domain_sample(subspace->domain, &subspace->random, config); i++)
        if (subspace_state(subspace, config) == TRIAL_UNTRIED)
            return true;
    return false;
}

bool subspace_draw(Subspace *subspace, Config *config) {
    return sample_untried(subspace, DRAW_TRIES, config) || subspace_walk(subspace, config) ||
           (!domain_size(subspace->domain).exact && sample_untried(subspace, LAST_DRAW_TRIES, config));
}

void subspace_mutate(Subspace *subspace, Config *config) {
    if (!subspace->axis_count)
        return;
    const Axis *axis = &subspace->axes[random_below(&subspace->random, subspace->axis_count)];
    size_t rank = axis->rank_of[config->positions[axis->parameter]];
    if (axis->ordered && random_below(&subspace->random, 2)) {
        bool down = rank + 1 == axis->value_count || (rank > 0 && random_below(&subspace->random, 2));
        rank = down ? rank - 1 : rank + 1;
    } else {
        rank = (rank + 1 + random_below(&subspace->random, axis->value_count - 1)) % axis->value_count;
    }
    config->positions[axis->parameter] = axis->position_of[rank];
}

bool subspace_neighbour(Subspace *subspace, const Config *from, Config *config) {
    for (size_t mutations = 1; mutations <= NEIGHBOUR_MUTATIONS; mutations++)
        for (size_t i = 0; i < NEIGHBOUR_TRIES_PER_AXIS * subspace->axis_count; i++) {
            *config = *from;
            for (size_t k = 0; k < mutations; k++)
                subspace_mutate(subspace, config);
            if (subspace_is_open(subspace, config))
                return true;
        }
    return false;
}
