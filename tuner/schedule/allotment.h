/* Which part gets the next trials, and which layouts are worth assembling. A part's claim is its share of its layouts'
 * time, weighed by how close they are to the best, and by how much its search still promises. */
#ifndef TUNEFORK_SCHEDULE_ALLOTMENT_H
#define TUNEFORK_SCHEDULE_ALLOTMENT_H

#include "schedule/layout.h"

typedef struct {
    bool scouting;      /* scouts claim for the siblings that follow them, and those wait */
    Shard shard;        /* it takes every so-many-th scout, with its followers */
    size_t task_charge; /* trials that the task's own proposals have cost in new parts */
} Allotment;

/* The part with the greatest claim for each trial that it has had, or NULL when none has one. `*fraction` becomes its
 * part of all claims. */
Part *allotment_next(const Layouts *layouts, const Allotment *allotment, double *fraction);
/* The complete layouts that could be the best of the task or of their family, the likeliest first. Returns how many it
 * stored, at most `capacity`. */
size_t allotment_contenders(const Layouts *layouts, Layout **list, size_t capacity);

#endif
