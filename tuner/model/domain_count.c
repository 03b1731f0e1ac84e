/* Counting and sampling, one independent component at a time.
 *
 * The number of ways to complete a component depends only on the positions of the frontier, so it is remembered by
 * them; that counts a long chain of constraints exactly, and the same counts give uniform samples. A component that
 * takes too long to count is estimated by random descents, and sampled by the best method that finds anything. */
#include "model/domain_internal.h"

#include <math.h>

enum {
    /* A component with no more combinations than this is counted whatever it takes: two seconds at the worst. */
    ALWAYS_COUNTED = 1 << 21,
    COUNT_WORK_LIMIT = 30000000, /* a third of a second */
    ESTIMATE_WORK_LIMIT = 10000000,
    /* A count that took less is done again rather than remembered, which also bounds the table. */
    REMEMBERED_WORK = 256,
    REMEMBERED_COUNTS = 190000, /* 6 MB */
    REJECTION_TRIES = 64,
    RESTART_WORK_LIMIT = 5000,
    WITNESS_RESTARTS = 500,
    MOVES_PER_PARAMETER = 8,
};

/* The ways to bind the rest of `unbound`, given the value that its first parameter has now. NAN once the domain's
 * work passes `work_end`. Recurses once for each parameter. */
static double count_after(Domain *domain, uint64_t unbound, uint64_t work_end,
                          Config *config) { // NOLINT(misc-no-recursion)
    size_t parameter = mask_first(unbound);
    uint64_t later = unbound & (unbound - 1);
    double count = 0;
    if (domain_objection(domain, &domain->agenda, parameter, config))
        return 0;
    if (!later)
        return 1;
    if (domain_recall(domain, parameter, config, &count))
        return count;
    uint64_t start = domain->work;
    size_t next = mask_first(later);
    for (size_t position = 0; position < domain_value_count(domain, next); position++) {
        config->positions[next] = (uint16_t)position;
        count += count_after(domain, later, work_end, config);
        if (domain->work > work_end)
            return NAN;
    }
    if (domain->work - start >= REMEMBERED_WORK && domain->counts.count < REMEMBERED_COUNTS)
        domain_remember(domain, parameter, config, count);
    return count;
}

/* Sums the weights of the values of `unbound`'s first parameter, and leaves it at one drawn by weight. A value weighs
 * its count of completions or, without `look_ahead`, 1 if no rule objects yet. */
static double draw_value(Domain *domain, uint64_t unbound, bool look_ahead, uint64_t work_end, Random *random,
                         Config *config) {
    size_t parameter = mask_first(unbound);
    uint16_t drawn = 0;
    double sum = 0;
    for (size_t position = 0; position < domain_value_count(domain, parameter) && !isnan(sum); position++) {
        config->positions[parameter] = (uint16_t)position;
        double weight = count_after(domain, look_ahead ? unbound : mask_of(parameter), work_end, config);
        sum += weight;
        if (weight > 0 && random_unit(random) * sum < weight)
            drawn = (uint16_t)position;
    }
    config->positions[parameter] = drawn;
    return sum;
}

static bool component_allows(Domain *domain, const Component *component, const Config *config) {
    for (uint64_t rest = component->parameters; rest; rest &= rest - 1)
        if (domain_objection(domain, &domain->agenda, mask_first(rest), config))
            return false;
    return true;
}

/* Tight constraints mostly leave a corner: the first values of every parameter, or the last. */
static bool find_witness(Domain *domain, Component *component, Random *random) {
    Config *witness = &component->witness;
    for (uint64_t rest = component->parameters; rest; rest &= rest - 1)
        witness->positions[mask_first(rest)] = (uint16_t)(domain_value_count(domain, mask_first(rest)) - 1);
    bool found = component_allows(domain, component, witness) ||
                 domain_solve(domain, component->parameters, NULL, ESTIMATE_WORK_LIMIT, witness);
    for (size_t i = 0; i < WITNESS_RESTARTS && !found; i++)
        found = domain_solve(domain, component->parameters, random, RESTART_WORK_LIMIT, witness);
    return found;
}

/* Knuth's estimate: the mean, over random descents, of the product of the choices met on the way down. */
static double estimate(Domain *domain, Component *component, Random *random) {
    Config config = {.family = domain->family_index};
    component->witness = config;
    double sum = 0;
    double descents = 0;
    for (uint64_t start = domain->work; domain->work - start < ESTIMATE_WORK_LIMIT;) {
        double product = 1;
        for (uint64_t rest = component->parameters; rest && product > 0; rest &= rest - 1)
            product *= draw_value(domain, rest, false, UINT64_MAX, random, &config);
        if (product > 0)
            component->witness = config;
        sum += product;
        descents++;
    }
    bool found = sum > 0 || find_witness(domain, component, random);
    return found ? fmax(1, round(sum / descents)) : 0;
}

static void measure(Domain *domain) {
    Config config = {.family = domain->family_index};
    Random random = {0};
    DomainSize size = {.total = domain_combinations(domain, domain->all_parameters), .exact = true};
    size.allowed = size.total > 0;
    for (size_t i = 0; i < domain->rule_count && size.allowed > 0; i++)
        if (!domain->rules[i].constraint.parameters)
            size.allowed = domain_rule_holds(domain, &domain->rules[i], &config);
    for (size_t i = 0; i < domain->component_count && size.allowed > 0; i++) {
        Component *component = &domain->components[i];
        bool small = domain_combinations(domain, component->parameters) <= ALWAYS_COUNTED;
        uint64_t work_end = small ? UINT64_MAX : domain->work + COUNT_WORK_LIMIT;
        double count = draw_value(domain, component->parameters, true, work_end, &random, &config);
        component->exact = !isnan(count);
        size.allowed *= component->exact ? count : estimate(domain, component, &random);
        size.exact = count == 0 || (size.exact && component->exact);
    }
    domain->size = size;
    domain->sized = true;
}

DomainSize domain_size(Domain *domain) {
    if (!domain->sized)
        measure(domain);
    if (domain->failed)
        domain->size.allowed = 0;
    return domain->size;
}

static size_t random_member(uint64_t parameters, Random *random) {
    for (uint64_t skip = random_below(random, (uint64_t)__builtin_popcountll(parameters)); skip; skip--)
        parameters &= parameters - 1;
    return mask_first(parameters);
}

/* A random walk among allowed values. Every other move is offset in a second parameter, to follow an equality. */
static void move_witness(Domain *domain, Component *component, Random *random) {
    for (int moves = MOVES_PER_PARAMETER * __builtin_popcountll(component->parameters); moves; moves--) {
        Config moved = component->witness;
        size_t first = random_member(component->parameters, random);
        size_t second = random_member(component->parameters, random);
        domain_scramble(domain, mask_of(first), random, &moved);
        if (moves % 2) {
            int position = moved.positions[second] + component->witness.positions[first] - moved.positions[first];
            if (position < 0 || (size_t)position >= domain_value_count(domain, second))
                continue;
            moved.positions[second] = (uint16_t)position;
        }
        if (component_allows(domain, component, &moved))
            component->witness = moved;
    }
}

static void sample_component(Domain *domain, Component *component, Random *random, Config *config) {
    for (size_t i = 0; i < REJECTION_TRIES; i++) {
        domain_scramble(domain, component->parameters, random, config);
        if (component_allows(domain, component, config))
            return;
    }
    if (component->exact) {
        for (uint64_t rest = component->parameters; rest; rest &= rest - 1)
            draw_value(domain, rest, true, UINT64_MAX, random, config);
    } else if (!domain_solve(domain, component->parameters, random, RESTART_WORK_LIMIT, config)) {
        move_witness(domain, component, random);
        for (uint64_t rest = component->parameters; rest; rest &= rest - 1)
            config->positions[mask_first(rest)] = component->witness.positions[mask_first(rest)];
    }
}

bool domain_first(Domain *domain, Config *config) {
    DomainSize size = domain_size(domain);
    return size.allowed > 0 && domain_complete(domain, 0, config);
}

bool domain_sample(Domain *domain, Random *random, Config *config) {
    if (domain_size(domain).allowed == 0)
        return false;
    *config = (Config){.family = domain->family_index};
    for (size_t i = 0; i < domain->component_count; i++)
        sample_component(domain, &domain->components[i], random, config);
    return !domain->failed;
}
