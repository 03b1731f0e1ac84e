/* How far one search has come. */
#ifndef TUNEFORK_MODEL_PROGRESS_H
#define TUNEFORK_MODEL_PROGRESS_H

#include "model/objective.h"

typedef struct {
    const char *shape, *precision;
    size_t trials;
    size_t planned; /* the budget, or the space if that is smaller; SIZE_MAX when only time limits it */
    const size_t *outcome_counts;
    Objective objective;
    double best_cost;  /* 0 until something is timed */
    double left_s;     /* negative while unknown */
    const char *stage; /* the stage or region that the first GPU is measuring; may be NULL */
} Progress;

#endif
