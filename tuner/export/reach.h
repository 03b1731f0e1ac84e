/* The sizes and the cards for which an exported variant is valid. */
#ifndef TUNEFORK_EXPORT_REACH_H
#define TUNEFORK_EXPORT_REACH_H

#include "model/result.h"
#include "script/trace.h"

typedef struct {
    int64_t low, high;
} Bounds;

#define BOUNDLESS ((Bounds){0, (int64_t)1 << 53})

typedef struct {
    bool is_general;       /* every dimension may have any size */
    const char *dimension; /* or this one may have those of `sizes`; NULL for a variant of one shape */
    Bounds sizes, sm_counts;
    cJSON *trace; /* its conditions must hold too; NULL where the plan is always the same */
} Reach;

/* Given the first three fields, sets the rest. The caller deletes the trace. Fails only if sizes cannot be followed. */
bool reach_find(Reach *reach, const Instance *instance, const ResultEntry *entry, const Plan *plan, Error *error);

#endif
