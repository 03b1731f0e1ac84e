/* What domain.c (constraints), domain_walk.c (backtracking) and domain_count.c (counting, sampling) share.
 *
 * Sets of parameters are bit masks. Parameters are always bound in the order in which the family lists them. */
#ifndef TUNEFORK_MODEL_DOMAIN_INTERNAL_H
#define TUNEFORK_MODEL_DOMAIN_INTERNAL_H

#include "model/domain.h"

/* Time is bounded in units of work, so that results do not depend on the machine. A unit is one value tried, about
 * 10 ns; a constraint that has to be asked is a call into a script, about 1 us. */
enum { WORK_PER_TEST = 100 };

typedef struct {
    Constraint constraint;
    uint8_t *answers; /* by the positions of its parameters; NULL when they have too many combinations */
} Rule;

/* The rules to ask once each parameter is bound: those of parameter i are rules[start[i]] to rules[start[i + 1] - 1].
 */
typedef struct {
    Rule **rules;
    size_t start[CONFIG_MAX_PARAMETERS + 1];
} Agenda;

/* Parameters that constraints tie to one another, and to no others. */
typedef struct {
    uint64_t parameters;
    bool exact;     /* it was counted, and so can be sampled uniformly */
    Config witness; /* the last allowed values found, where it is not exact */
} Component;

struct Domain {
    const Family *family;
    uint16_t family_index;
    uint64_t all_parameters;
    Rule *rules;
    size_t rule_count;
    Agenda agenda;
    bool failed;
    uint64_t work;

    Component components[CONFIG_MAX_PARAMETERS];
    size_t component_count;
    /* Of the parameters up to i, those that a later parameter of i's component still depends on. */
    uint64_t frontier[CONFIG_MAX_PARAMETERS];
    DigestMap counts;       /* of completions, by parameter and the positions of its frontier */
    uint64_t has_dead_ends; /* the parameters for which `counts` holds a zero */
    bool sized;
    DomainSize size;
};

static inline uint64_t mask_of(size_t parameter) {
    return (uint64_t)1 << parameter;
}

static inline size_t mask_first(uint64_t mask) {
    return (size_t)__builtin_ctzll(mask);
}

static inline size_t mask_last(uint64_t mask) {
    return 63 - (size_t)__builtin_clzll(mask);
}

static inline size_t domain_value_count(const Domain *domain, size_t parameter) {
    return domain->family->parameters[parameter].value_count;
}

double domain_combinations(const Domain *domain, uint64_t parameters);
void domain_scramble(const Domain *domain, uint64_t parameters, Random *random, Config *config);
bool domain_rule_holds(Domain *domain, Rule *rule, const Config *config);
/* Each rule falls due at the last of its parameters that is among `unbound`. Free `rules` afterwards. */
Agenda domain_agenda(const Domain *domain, uint64_t unbound);
/* The first rule due at `parameter` that refuses `config`, or NULL. */
const Rule *domain_objection(Domain *domain, const Agenda *agenda, size_t parameter, const Config *config);
/* The number of completions of the positions up to `parameter`. Walks skip those that are known to have none. */
void domain_remember(Domain *domain, size_t parameter, const Config *config, double count);
bool domain_recall(const Domain *domain, size_t parameter, const Config *config, double *count);
/* Binds `unbound` so that every rule that reads one of them holds, trying values in order, or from a random start
 * when `random` is given. False when that is impossible, or takes more than `work_limit`. */
bool domain_solve(Domain *domain, uint64_t unbound, Random *random, uint64_t work_limit, Config *config);

#endif
