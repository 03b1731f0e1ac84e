/* What the files of a network's search share. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_NETWORK_STATE_H
#define TUNEFORK_SCHEDULE_NETWORK_NETWORK_STATE_H

#include <math.h>

#include "schedule/evaluator.h"
#include "schedule/finals/finals.h"
#include "schedule/network/priority.h"

/* All of it outlives the network. The trial index and the search are the task's own, with their history loaded. */
typedef struct {
    const TuningSettings *tuning;
    Testbed *testbed;
    TrialIndex *trials;
    Search *search;
    FinalsSettings *finals; /* gains its stages */
    const ResumeSettings *resume;
} NetworkSetup;

typedef struct {
    NetworkSetup setup;
    Part whole;
    Sketches sketches;
    Evaluator *evaluator;
    SearchTotals *totals;
    Priority priority;
    size_t budget; /* SIZE_MAX when there is none */
    double deadline_s;
    /* The number of trials when the sketches were last assembled in place; SIZE_MAX when anything else has changed. */
    size_t assembled_after;
    double checkpoints_from_s;
    double checkpoint_cost; /* the task's best at the last checkpoint */
    /* How long an assembly and its checkpoint are expected to take, and when the last one ended. */
    double assembly_s, assembled_at_s;
    bool wants_head_start; /* see network_proposals.c */
    Sanitizer early_sanitizer;
    Config guest;
    Build guest_outline; /* until it becomes a sketch; it has no calls if there is none */
    FinalsStages stages;
    const TrialIndex **indexes;
    cJSON *untuned;
} Network;

static inline size_t network_trials(const Network *network) {
    return parts_count_trials(&network->sketches.parts, NULL);
}

/* The default of `auto`. Most searches settle before. */
static inline size_t network_generated_budget(size_t region_count) {
    return region_count + (size_t)(96 * sqrt(fmax(1, (double)region_count)));
}

static inline bool network_is_assembled(const Network *network) {
    return network->assembled_after == network_trials(network);
}

#endif
