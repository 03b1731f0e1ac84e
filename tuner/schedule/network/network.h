/* The search of a task that has stages.
 *
 * It first makes a whole network valid and stores it. Then it goes in rounds: pilots explore, their siblings take over
 * what they found, the sketches that could win are assembled, and a better network is stored. Configurations that call
 * no stage are searched beside them as any task's are. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_NETWORK_H
#define TUNEFORK_SCHEDULE_NETWORK_NETWORK_H

#include "schedule/network/network_state.h"

Network *network_create(const NetworkSetup *setup);
void network_free(Network *network);

/* Runs until the budget is spent, time is up or the user interrupts, and leaves the trials ready for the finals. */
bool network_search(Network *network, const SearchFrame *frame, Error *error);

#endif
