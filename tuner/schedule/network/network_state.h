/* What the files of a network's search share. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_NETWORK_STATE_H
#define TUNEFORK_SCHEDULE_NETWORK_NETWORK_STATE_H

#include "schedule/network/network.h"
#include "schedule/network/priority.h"

struct Network {
    NetworkSetup setup;
    Part whole;
    Sketches sketches;
    Evaluator *evaluator;
    SearchTotals *totals;
    Priority priority;
    size_t budget;
    double deadline_s;
    /* The number of trials when the sketches were last assembled in place; SIZE_MAX when anything else has changed. */
    size_t assembled_after;
    double checkpoint_cost; /* the task's best at the last checkpoint */
    /* How long an assembly and its checkpoint are expected to take, and when the last one ended. */
    double assembly_s, assembled_at_s;
    FinalsStages stages;
    const TrialIndex **indexes;
    cJSON *untuned;
};

/* Proposes and measures until there are `limit` trials, until `until_s`, or until no part has a claim. Proposals run on
 * up to `ceiling`, so that no core waits for the slowest compile; those stay in flight. */
bool network_explore(Network *network, size_t limit, size_t ceiling, double until_s, Error *error);
/* Finds a valid variant for each part of the sketches that lack one, and gives new sketches their first trial. */
bool network_open_sketches(Network *network, Error *error);
/* Tries the task's configurations one by one until one works, while the other starts compile. */
bool network_find_first(Network *network, Error *error);
/* Tries the rest of the task's default and hints, all at once. */
bool network_level_starts(Network *network, Error *error);

/* Brings the finals' settings up to date. */
bool network_brief_finals(Network *network, Error *error);
/* Validates and stores the best so far, briefly. */
bool network_checkpoint(Network *network, Error *error);

#endif
