/* Walking and completing, by backtracking with backjumping: when a parameter runs out of values, the walk returns to
 * the latest parameter that had a part in refusing them, past any that could not have helped. */
#include "model/domain_internal.h"

#include <stdlib.h>
#include <string.h>

/* About a second for one step, after which a walk gives up. */
static const uint64_t step_work_limit = 100000000;

typedef struct {
    Domain *domain;
    const Agenda *agenda;
    uint64_t unbound;
    Random *random;
    uint16_t untried[CONFIG_MAX_PARAMETERS]; /* values left after the present one */
    uint64_t blamed[CONFIG_MAX_PARAMETERS];  /* the parameters that had a part in refusing its values so far */
} Walk;

static Digest frontier_key(const Domain *domain, size_t parameter, const Config *config) {
    uint16_t key[CONFIG_MAX_PARAMETERS + 1] = {(uint16_t)parameter};
    size_t length = 1;
    for (uint64_t rest = domain->frontier[parameter]; rest; rest &= rest - 1)
        key[length++] = config->positions[mask_first(rest)];
    return digest_bytes(key, length * sizeof *key);
}

bool domain_recall(const Domain *domain, size_t parameter, const Config *config, double *count) {
    size_t bits = 0;
    _Static_assert(sizeof bits == sizeof *count, "a count is stored in place of an index");
    bool known = digest_map_get(&domain->counts, frontier_key(domain, parameter, config), &bits);
    memcpy(count, &bits, sizeof bits);
    return known;
}

void domain_remember(Domain *domain, size_t parameter, const Config *config, double count) {
    size_t bits = 0;
    memcpy(&bits, &count, sizeof bits);
    digest_map_put(&domain->counts, frontier_key(domain, parameter, config), bits);
    if (count == 0)
        domain->has_dead_ends |= mask_of(parameter);
}

/* Whether counting found that the positions up to `parameter` have no completion. */
static bool is_dead_end(const Domain *domain, size_t parameter, const Config *config) {
    double count = 0;
    return domain->has_dead_ends & mask_of(parameter) && domain_recall(domain, parameter, config, &count) && count == 0;
}

static void enter(Walk *walk, size_t parameter, Config *config) {
    size_t count = domain_value_count(walk->domain, parameter);
    config->positions[parameter] = walk->random ? (uint16_t)random_below(walk->random, count) : 0;
    walk->untried[parameter] = (uint16_t)(count - 1);
    walk->blamed[parameter] = 0;
}

static bool accepts(Walk *walk, size_t parameter, const Config *config) {
    const Rule *objection = domain_objection(walk->domain, walk->agenda, parameter, config);
    if (objection)
        walk->blamed[parameter] |= objection->constraint.parameters;
    else if (is_dead_end(walk->domain, parameter, config))
        walk->blamed[parameter] |= walk->domain->frontier[parameter];
    else
        return true;
    return false;
}

/* Moves `*parameter`, or the latest to blame if it has no value left, to its next value. */
static bool retreat(Walk *walk, size_t *parameter, Config *config) {
    while (!walk->untried[*parameter]) {
        uint64_t culprits = walk->blamed[*parameter] & walk->unbound & (mask_of(*parameter) - 1);
        if (!culprits)
            return false;
        *parameter = mask_last(culprits);
        walk->blamed[*parameter] |= culprits;
    }
    walk->untried[*parameter]--;
    if (++config->positions[*parameter] == domain_value_count(walk->domain, *parameter))
        config->positions[*parameter] = 0;
    return true;
}

/* From a value of `parameter` that is yet to be judged, to the next allowed configuration. */
static bool proceed(Walk *walk, size_t parameter, uint64_t work_limit, Config *config) {
    Domain *domain = walk->domain;
    for (uint64_t start = domain->work; !domain->failed && domain->work - start < work_limit;) {
        if (!accepts(walk, parameter, config)) {
            if (!retreat(walk, &parameter, config))
                return false;
            continue;
        }
        uint64_t later = walk->unbound & ~(mask_of(parameter) | (mask_of(parameter) - 1));
        if (!later)
            return true;
        parameter = mask_first(later);
        enter(walk, parameter, config);
    }
    return false;
}

bool domain_solve(Domain *domain, uint64_t unbound, Random *random, uint64_t work_limit, Config *config) {
    if (!unbound)
        return true;
    Agenda agenda = domain_agenda(domain, unbound);
    Walk walk = {.domain = domain, .agenda = &agenda, .unbound = unbound, .random = random};
    enter(&walk, mask_first(unbound), config);
    bool solved = proceed(&walk, mask_first(unbound), work_limit, config);
    free((void *)agenda.rules);
    return solved;
}

static uint64_t step_limit(const Domain *domain) {
    /* A domain that was counted has its costly dead ends on record, and its walk must be whole. */
    return domain->sized && domain->size.exact ? UINT64_MAX : step_work_limit;
}

bool domain_complete(Domain *domain, uint64_t fixed, Config *config) {
    uint64_t unbound = domain->all_parameters & ~fixed;
    Config completed = {.family = domain->family_index};
    for (size_t i = 0; i < domain->family->parameter_count; i++) {
        completed.positions[i] = fixed & mask_of(i) ? config->positions[i] : 0;
        if (completed.positions[i] >= domain_value_count(domain, i))
            return false;
    }
    for (size_t i = 0; i < domain->rule_count; i++)
        if (!(domain->rules[i].constraint.parameters & unbound) &&
            !domain_rule_holds(domain, &domain->rules[i], &completed))
            return false;
    if (!domain_solve(domain, unbound, NULL, fixed ? step_work_limit : step_limit(domain), &completed))
        return false;
    *config = completed;
    return true;
}

bool domain_next(Domain *domain, Config *config) {
    size_t count = domain->family->parameter_count;
    if (!count)
        return false;
    /* Only what the family uses is set: this runs once for every configuration. */
    Walk walk;
    walk.domain = domain;
    walk.agenda = &domain->agenda;
    walk.unbound = domain->all_parameters;
    walk.random = NULL;
    for (size_t i = 0; i < count; i++) {
        walk.untried[i] = (uint16_t)(domain_value_count(domain, i) - 1 - config->positions[i]);
        walk.blamed[i] = domain->all_parameters; /* a value that led to a configuration rules out no jump */
    }
    size_t parameter = count - 1;
    return retreat(&walk, &parameter, config) && proceed(&walk, parameter, step_limit(domain), config);
}
