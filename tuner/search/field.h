/* A field is one family as a strategy sees it: the domain, what has been tried in it, and ways to move about it. */
#ifndef TUNEFORK_SEARCH_FIELD_H
#define TUNEFORK_SEARCH_FIELD_H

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
} Field;

void field_init(Field *field, Domain *domain, uint64_t seed);
void field_free(Field *field);

TrialState field_state(const Field *field, const Config *config);
void field_mark_pending(Field *field, const Config *config);
void field_mark_observed(Field *field, const Config *config, double cost);
/* Allowed and untried. */
bool field_is_open(Field *field, const Config *config);

/* The first open configuration in the domain's order. */
bool field_walk(Field *field, Config *config);
/* A random open configuration; false only when none is left to find. */
bool field_draw(Field *field, Config *config);
/* Gives one axis another value, more often a nearby one. The result need not be allowed. */
void field_mutate(Field *field, Config *config);
/* An open configuration few mutations away from `from`; false when a bounded effort finds none. */
bool field_neighbour(Field *field, const Config *from, Config *config);

#endif
