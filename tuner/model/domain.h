/* The configurations of one family that its constraints allow.
 *
 * A domain is never required to fit in memory: it is counted, walked and sampled lazily. Each constraint is asked as
 * soon as its own parameters are bound, and its answers are remembered. Every operation is bounded in time. */
#ifndef TUNEFORK_MODEL_DOMAIN_H
#define TUNEFORK_MODEL_DOMAIN_H

#include "base/random.h"
#include "model/config.h"

/* Reads only its own parameters' positions. One that can fail records why in `context` and sets `*failed`; the
 * domain then stops asking and allows nothing. */
typedef bool ConstraintTest(void *context, const Config *config, bool *failed);

typedef struct {
    const char *name;
    uint64_t parameters; /* bit i is set when it reads parameter i; may be none */
    ConstraintTest *test;
    void *context;
} Constraint;

typedef struct Domain Domain;

/* Copies the constraints. `family` must outlive the domain; its configurations carry `family_index`. */
Domain *domain_create(const Family *family, uint16_t family_index, const Constraint *constraints, size_t count);
void domain_free(Domain *domain);
const Family *domain_family(const Domain *domain);
bool domain_allows(Domain *domain, const Config *config);

typedef struct {
    double total; /* before constraints */
    double allowed;
    bool exact; /* otherwise `allowed` is estimated from samples; an estimate of 0 means that none was found */
} DomainSize;

DomainSize domain_size(Domain *domain);
/* For each constraint, in the order given, how many of all the configurations it refuses on its own. */
void domain_removals(Domain *domain, double *removed);

/* The allowed configurations in config_compare's order. Both return false at the end or, in a domain whose size is not
 * exact, after about a second without finding the next. */
bool domain_first(Domain *domain, Config *config);
bool domain_next(Domain *domain, Config *config);
/* An allowed configuration, uniform where that can be afforded. False when none is found. */
bool domain_sample(Domain *domain, Random *random, Config *config);
/* Keeps the positions whose bits are set in `fixed`, and gives the others the first values that are allowed. */
bool domain_complete(Domain *domain, uint64_t fixed, Config *config);

#endif
