/* Handing out a network's trials: to find what works at all, and then by the parts' claims. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_NETWORK_PROPOSALS_H
#define TUNEFORK_SCHEDULE_NETWORK_NETWORK_PROPOSALS_H

#include "schedule/network/network_state.h"

/* This many of the task's default and hints are tried before any stage is tuned, so that they start level. */
enum { LEVEL_STARTS = 8 };

/* Proposes and measures until there are `limit` trials, until `until_s`, or until no part has a claim. Proposals run on
 * up to `ceiling`, so that no core waits for the slowest compile; those stay in flight. */
bool network_explore(Network *network, size_t limit, size_t ceiling, double until_s, Error *error);
/* Finds a valid variant for each part of the sketches that lack one, and gives new sketches their first trial. */
bool network_open_sketches(Network *network, Error *error);
/* Tries the task's configurations one by one until one works, while the other starts compile. */
bool network_find_first(Network *network, Error *error);
/* Tries the rest of the task's default and hints, all at once. */
bool network_level_starts(Network *network, Error *error);

#endif
