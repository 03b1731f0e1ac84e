/* Which part gets the next trials, and which sketches are worth assembling. A part's claim is its share of its
 * sketches' time, weighed by how close they are to the best, and by how much its search still promises. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_PRIORITY_H
#define TUNEFORK_SCHEDULE_NETWORK_PRIORITY_H

#include "schedule/network/sketch.h"

/* How many sketches are assembled after a round. */
enum { CONTENDERS = 4 };

/* When a region's search ends before its budget does. */
typedef enum { STOP_NEVER, STOP_AT_FLOOR, STOP_AT_FLOOR_OR_PLATEAU } EarlyStop;

typedef struct {
    EarlyStop early_stop;
    bool pilots_only;   /* pilots claim for the siblings that follow them, and those wait */
    Shard shard;        /* it takes every so-many-th pilot, with its followers */
    size_t task_charge; /* trials that the task's own proposals have cost in new parts */
} Priority;

typedef struct {
    double fraction;    /* of all claims */
    double most_trials; /* that it can use unless one of them gains; may be infinite */
} Claim;

/* The part with the greatest claim for each trial that it has had, or NULL when none has one. */
Part *priority_next(const Sketches *sketches, const Priority *priority, Claim *granted);
/* Whether it is a guest that tuning cannot make win: it is far behind, or its regions' bytes alone take as long as
 * the leader. Those regions then have no claim. */
bool priority_is_outclassed(const Sketches *sketches, const Sketch *sketch, EarlyStop early_stop);
/* The complete sketches that could be the best of the task or of their family, the likeliest first. Returns how many it
 * stored, at most `capacity`. */
size_t priority_contenders(const Sketches *sketches, Sketch **list, size_t capacity);

#endif
