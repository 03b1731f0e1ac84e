/* A network's side of vetting and the finals, and the results that it stores on the way. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_NETWORK_FINALS_H
#define TUNEFORK_SCHEDULE_NETWORK_NETWORK_FINALS_H

#include "schedule/network/network_state.h"

/* Whether the finals will have nothing new to vet. */
bool network_is_vetted(const Network *network);
/* A stage's variant that fails in vetting must give way to the next, which the finals could not arrange. */
bool network_vet_best(Network *network, Error *error);
/* For Testbed.disqualify_stage. */
bool network_disqualify_stage(void *network, const cJSON *choice, const Trial *failure, Error *error);

/* Brings the finals' settings up to date. */
bool network_brief_finals(Network *network, Error *error);
/* Validates and stores the best so far, briefly. */
bool network_checkpoint(Network *network, Error *error);

#endif
