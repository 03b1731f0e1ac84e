/* `auto` beside a default family of the script's own. It gets one plan, of its regions' defaults, if the run can afford
 * that. From then on it is a sketch like any other, for as long as it is not outclassed. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_GUEST_H
#define TUNEFORK_SCHEDULE_NETWORK_GUEST_H

#include "schedule/network/network_state.h"

/* Fills in the network's `guest_outline`, unless there is no guest or it would take too much of the run. */
void guest_plan(Network *network);
/* Gives that its first trial, and adds its trials to a default budget. */
bool guest_try(Network *network, Error *error);

#endif
