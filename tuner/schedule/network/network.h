/* The search of a task that has stages.
 *
 * It first makes a whole network valid and stores it. Then it goes in rounds: pilots explore, their siblings take over
 * what they found, the sketches that could win are assembled, and a better network is stored. Configurations that call
 * no stage are searched beside them as any task's are. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_NETWORK_H
#define TUNEFORK_SCHEDULE_NETWORK_NETWORK_H

#include "schedule/evaluator.h"
#include "schedule/finals/finals.h"
#include "schedule/resume.h"
#include "schedule/tuning.h"

typedef struct Network Network;

/* All of it outlives the network. The trial index and the search are the task's own, with their history loaded. */
typedef struct {
    const TuningSettings *tuning;
    Testbed *testbed;
    TrialIndex *trials;
    Search *search;
    FinalsSettings *finals; /* gains its stages */
    const ResumeSettings *resume;
} NetworkSetup;

Network *network_create(const NetworkSetup *setup);
void network_free(Network *network);

/* Runs until the budget is spent, time is up or the user interrupts, and leaves the trials ready for the finals. */
bool network_search(Network *network, const SearchFrame *frame, Error *error);
/* Returns the trials of all its parts, and adds to `outcome_counts` unless that is NULL. */
size_t network_trials(const Network *network, size_t *outcome_counts);
/* SIZE_MAX when there is none. */
size_t network_budget(const Network *network);

#endif
