/* A result's times by stage. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_BREAKDOWN_H
#define TUNEFORK_SCHEDULE_NETWORK_BREAKDOWN_H

#include "schedule/finals/contest.h"
#include "schedule/part.h"

/* Sets "problems", "in_place" and "other_us" (see docs/formats.md) for a winner that calls stages, by timing it and the
 * same sketch untuned, step by step. */
bool breakdown_add(const Parts *parts, const Contestant *winner, cJSON *object, Error *error);

#endif
