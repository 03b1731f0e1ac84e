#include "search/field.h"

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

void field_init(Field *field, Domain *domain, uint64_t seed) {
    *field = (Field){.domain = domain, .random = {seed}, .best_cost = INFINITY, .mark_capacity = 64};
    field->marks = memory_new(field->mark_capacity, sizeof *field->marks);
    const Family *family = domain_family(domain);
    for (size_t i = 0; i < family->parameter_count; i++)
        if (family->parameters[i].value_count > 1)
            field->axes[field->axis_count++] = make_axis(family, i);
}

void field_free(Field *field) {
    for (size_t i = 0; i < field->axis_count; i++) {
        free(field->axes[i].rank_of);
        free(field->axes[i].position_of);
    }
    free(field->marks);
}

static uint64_t fingerprint(const Field *field, const Config *config) {
    size_t length = domain_family(field->domain)->parameter_count * sizeof *config->positions;
    return digest_bytes(config->positions, length).low & ~(uint64_t)STATE_MASK;
}

static uint64_t *find_mark(const Field *field, uint64_t key) {
    size_t mask = field->mark_capacity - 1;
    size_t at = key >> 2 & mask;
    while (field->marks[at] && (field->marks[at] ^ key) > STATE_MASK)
        at = (at + 1) & mask;
    return &field->marks[at];
}

static void set_state(Field *field, const Config *config, TrialState state) {
    if (4 * field->trial_count >= 3 * field->mark_capacity) {
        uint64_t *old = field->marks;
        size_t old_capacity = field->mark_capacity;
        field->mark_capacity *= 2;
        field->marks = memory_new(field->mark_capacity, sizeof *field->marks);
        for (size_t i = 0; i < old_capacity; i++)
            if (old[i])
                *find_mark(field, old[i]) = old[i];
        free(old);
    }
    uint64_t key = fingerprint(field, config);
    uint64_t *mark = find_mark(field, key);
    field->trial_count += !*mark;
    *mark = key | state;
}

TrialState field_state(const Field *field, const Config *config) {
    return (TrialState)(*find_mark(field, fingerprint(field, config)) & STATE_MASK);
}

void field_mark_pending(Field *field, const Config *config) {
    set_state(field, config, TRIAL_PENDING);
}

void field_mark_observed(Field *field, const Config *config, double cost) {
    set_state(field, config, TRIAL_OBSERVED);
    field->observed_count++;
    if (cost < field->best_cost) {
        field->best_cost = cost;
        field->best = *config;
    }
}

bool field_is_open(Field *field, const Config *config) {
    return field_state(field, config) == TRIAL_UNTRIED && domain_allows(field->domain, config);
}

bool field_walk(Field *field, Config *config) {
    if (field->walk_state == WALK_UNSTARTED)
        field->walk_state = domain_first(field->domain, &field->walk_cursor) ? WALK_STARTED : WALK_ENDED;
    while (field->walk_state == WALK_STARTED && field_state(field, &field->walk_cursor) != TRIAL_UNTRIED)
        if (!domain_next(field->domain, &field->walk_cursor))
            field->walk_state = WALK_ENDED;
    *config = field->walk_cursor;
    return field->walk_state == WALK_STARTED;
}

static bool sample_untried(Field *field, size_t tries, Config *config) {
    for (size_t i = 0; i < tries && domain_sample(field->domain, &field->random, config); i++)
        if (field_state(field, config) == TRIAL_UNTRIED)
            return true;
    return false;
}

bool field_draw(Field *field, Config *config) {
    return sample_untried(field, DRAW_TRIES, config) || field_walk(field, config) ||
           (!domain_size(field->domain).exact && sample_untried(field, LAST_DRAW_TRIES, config));
}

void field_mutate(Field *field, Config *config) {
    if (!field->axis_count)
        return;
    const Axis *axis = &field->axes[random_below(&field->random, field->axis_count)];
    size_t rank = axis->rank_of[config->positions[axis->parameter]];
    if (axis->ordered && random_below(&field->random, 2)) {
        bool down = rank + 1 == axis->value_count || (rank > 0 && random_below(&field->random, 2));
        rank = down ? rank - 1 : rank + 1;
    } else {
        rank = (rank + 1 + random_below(&field->random, axis->value_count - 1)) % axis->value_count;
    }
    config->positions[axis->parameter] = axis->position_of[rank];
}

bool field_neighbour(Field *field, const Config *from, Config *config) {
    for (size_t mutations = 1; mutations <= NEIGHBOUR_MUTATIONS; mutations++)
        for (size_t i = 0; i < NEIGHBOUR_TRIES_PER_AXIS * field->axis_count; i++) {
            *config = *from;
            for (size_t k = 0; k < mutations; k++)
                field_mutate(field, config);
            if (field_is_open(field, config))
                return true;
        }
    return false;
}
