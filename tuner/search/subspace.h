/* A subspace is one family as a strategy sees it: the domain, what has been tried in it, and ways to move about it. */
#ifndef TUNEFORK_SEARCH_SUBSPACE_H
#define TUNEFORK_SEARCH_SUBSPACE_H

#include "model/domain.h"

typedef enum { TRIAL_UNTRIED, TRIAL_PENDING, TRIAL_OBSERVED } TrialState;

/* A parameter with more than one value. Numbers are ranked by size, anything else as written. */
typedef struct {
    size_t parameter, value_count;
    bool ordered; /* all its values are numbers */
    uint16_t *rank_of, *position_of;
} Axis;

typedef struct {
    Domain *domain;
    Random random;
    Axis axes[CONFIG_MAX_PARAMETERS];
    size_t axis_count;

    size_t trial_count, observed_count;
    double best_cost; /* INFINITY until something succeeds */
    Config best;

    /* 62 bits of each tried configuration's digest, and its TrialState: a million trials take 16 MB. */
    uint64_t *marks;
    size_t mark_capacity;
    enum { WALK_UNSTARTED, WALK_STARTED, WALK_ENDED } walk_state;
    Config walk_cursor;
} Subspace;

void subspace_init(Subspace *subspace, Domain *domain, uint64_t seed);
void subspace_free(Subspace *subspace);

TrialState subspace_state(const Subspace *subspace, const Config *config);
void subspace_mark_pending(Subspace *subspace, const Config *config);
void subspace_mark_observed(Subspace *subspace, const Config *config, double cost);
/* Allowed and untried. */
bool subspace_is_open(Subspace *subspace, const Config *config);

/* The first open configuration in the domain's order. */
bool subspace_walk(Subspace *subspace, Config *config);
/* A random open configuration; false only when none is left to find. */
bool subspace_draw(Subspace *subspace, Config *config);
/* Gives one axis another value, more often a nearby one. The result need not be allowed. */
void subspace_mutate(Subspace *subspace, Config *config);
/* An open configuration few mutations away from `from`; false when a bounded effort finds none. */
bool subspace_neighbour(Subspace *subspace, const Config *from, Config *config);

#endif
