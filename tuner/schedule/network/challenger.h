/* `auto` beside a default family of the script's own. It gets one plan, of its regions' defaults, if the run can afford
 * that. From then on it is a sketch like any other, for as long as it is not outclassed. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_CHALLENGER_H
#define TUNEFORK_SCHEDULE_NETWORK_CHALLENGER_H

#include "schedule/network/network_state.h"

/* Fills in the network's `challenge`, unless there is no challenger or it would take too much of the run. */
void challenger_plan(Network *network);
/* Gives that its first trial, and adds its trials to a default budget. */
bool challenger_try(Network *network, Error *error);

#endif
