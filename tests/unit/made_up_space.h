/* Families of numbered parameters with arithmetic constraints, for the tests of domains and searches. */
#ifndef TUNEFORK_TESTS_MADE_UP_SPACE_H
#define TUNEFORK_TESTS_MADE_UP_SPACE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "model/domain.h"

typedef struct {
    enum { SUM_AT_MOST, SUM_EQUALS, INCREASING, HASHED_PERCENT, BREAKS } kind;
    uint64_t parameters;
    uint64_t amount;
    size_t calls;
} MadeUpRule;

typedef struct {
    Arena arena;
    Family family;
    MadeUpRule rules[CONFIG_MAX_PARAMETERS];
    Constraint constraints[CONFIG_MAX_PARAMETERS];
    size_t rule_count;
    Domain *domain;
} MadeUpSpace;

static inline bool made_up_test(void *context, const Config *config, bool *failed) {
    MadeUpRule *rule = context;
    rule->calls++;
    uint64_t sum = 0;
    Random hash = {rule->parameters};
    int previous = -1;
    bool increasing = true;
    for (uint64_t rest = rule->parameters; rest; rest &= rest - 1) {
        uint16_t position = config->positions[__builtin_ctzll(rest)];
        sum += position;
        hash.state = random_next(&hash) + position;
        increasing &= position > previous;
        previous = position;
    }
    switch (rule->kind) {
    case SUM_AT_MOST:
        return sum <= rule->amount;
    case SUM_EQUALS:
        return sum == rule->amount;
    case INCREASING:
        return increasing;
    case HASHED_PERCENT:
        return random_below(&hash, 100) < rule->amount;
    default:
        *failed = sum >= rule->amount;
        return true;
    }
}

static inline void made_up_parameters(MadeUpSpace *space, size_t count, size_t value_count) {
    if (!space->family.parameters)
        space->family.parameters = arena_new(&space->arena, CONFIG_MAX_PARAMETERS, sizeof(Parameter));
    for (size_t i = 0; i < count; i++) {
        Value *values = arena_new(&space->arena, value_count, sizeof *values);
        for (size_t k = 0; k < value_count; k++)
            values[k].number = (double)k;
        const char *name = arena_format(&space->arena, "p%zu", space->family.parameter_count);
        space->family.parameters[space->family.parameter_count++] =
            (Parameter){name, values, .value_count = value_count};
    }
}

static inline void made_up_rule(MadeUpSpace *space, MadeUpRule rule) {
    size_t at = space->rule_count++;
    space->rules[at] = rule;
    space->constraints[at] =
        (Constraint){arena_format(&space->arena, "rule%zu", at), rule.parameters, made_up_test, &space->rules[at]};
}

static inline Domain *made_up_domain(MadeUpSpace *space, uint16_t family) {
    return space->domain = domain_create(&space->family, family, space->constraints, space->rule_count);
}

/* Up to `most_parameters` parameters of 1 to 4 values, and up to 4 constraints. */
static inline Domain *made_up_at_random(MadeUpSpace *space, uint16_t family, size_t most_parameters, Random *random) {
    size_t count = random_below(random, most_parameters + 1);
    for (size_t i = 0; i < count; i++)
        made_up_parameters(space, 1, 1 + random_below(random, 4));
    for (size_t i = random_below(random, 5); i; i--) {
        uint64_t parameters = random_below(random, 1U << count);
        parameters &= random_next(random);
        made_up_rule(space, (MadeUpRule){HASHED_PERCENT, parameters, 30 + random_below(random, 70), 0});
    }
    return made_up_domain(space, family);
}

static inline void made_up_free(MadeUpSpace *space) {
    domain_free(space->domain);
    arena_free(&space->arena);
}

#endif
