/* A result's times by stage. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_BREAKDOWN_H
#define TUNEFORK_SCHEDULE_NETWORK_BREAKDOWN_H

#include "schedule/finals/contest.h"
#include "schedule/part.h"

/* For a winner that calls stages, by timing it and the same sketch untuned, step by step. */
bool breakdown_add(const Parts *parts, const Contestant *winner, Arena *arena, ResultNetwork *network, Error *error);

#endif
