/* The live evaluator of a network. Proposals of all its parts compile together, and each GPU measures what is ready of
 * one part before it moves on to another. */
#ifndef TUNEFORK_SCHEDULE_TOUR_H
#define TUNEFORK_SCHEDULE_TOUR_H

#include "schedule/part.h"
#include "schedule/pipeline.h"

/* Fill in the first three fields. The stations are those of the first part's venue. */
typedef struct {
    const Parts *parts;
    const PipelineSettings *settings; /* for its tick */
    PipelineTotals *totals;
    struct Flight **flights; /* oldest first */
    size_t flight_count, flight_capacity;
} Tour;

/* Takes over the planned build, which is left empty. */
void tour_submit(Tour *tour, Part *part, const Config *config, Build *build);
/* Whether more proposals are needed to keep the cores and the GPUs busy. */
bool tour_has_room(const Tour *tour);
/* Records what has finished and starts what can be, after waiting for news if `wait` is set. */
bool tour_advance(Tour *tour, bool wait, Error *error);
/* Waits for what the GPUs are measuring, so that they can be used otherwise. Compiles go on. */
bool tour_pause(Tour *tour, Error *error);
/* Abandons the rest. */
void tour_free(Tour *tour);

#endif
