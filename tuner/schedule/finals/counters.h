/* Hardware counters for the finalists of a contest that is over. They are read in a worker of its own, so nothing that
 * happens to it can touch a span or a verdict: any failure is a warning. */
#ifndef TUNEFORK_SCHEDULE_FINALS_COUNTERS_H
#define TUNEFORK_SCHEDULE_FINALS_COUNTERS_H

#include "schedule/finals/contest.h"

/* Sets `counters` of each valid contestant, and of the best baseline, until the first failure. */
void counters_collect(Contest *contest);

#endif
