/* The live evaluator of a network. Proposals of all its parts compile together, and each GPU measures what is ready of
 * one part before it moves on to another. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_NETWORK_EVALUATOR_H
#define TUNEFORK_SCHEDULE_NETWORK_NETWORK_EVALUATOR_H

#include "schedule/network/part.h"
#include "schedule/pipeline.h"

/* Fill in the first three fields. The clients are those of the first part's testbed. */
typedef struct {
    const Parts *parts;
    const PipelineSettings *settings; /* for its tick */
    PipelineTotals *totals;
    struct Flight **flights; /* oldest first */
    size_t flight_count, flight_capacity;
} NetworkEvaluator;

/* Takes over the planned build, which is left empty. */
void network_evaluator_submit(NetworkEvaluator *evaluator, Part *part, const Config *config, Build *build);
/* Whether more proposals are needed to keep the cores and the GPUs busy. */
bool network_evaluator_has_room(const NetworkEvaluator *evaluator);
/* Records what has finished and starts what can be, after waiting for news if `wait` is set. */
bool network_evaluator_advance(NetworkEvaluator *evaluator, bool wait, Error *error);
/* Waits for what the GPUs are measuring, so that they can be used otherwise. Compiles go on. */
bool network_evaluator_pause(NetworkEvaluator *evaluator, Error *error);
/* Abandons the rest. */
void network_evaluator_free(NetworkEvaluator *evaluator);

#endif
