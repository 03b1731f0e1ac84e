/* Which of a search's trials go on to the finals. */
#ifndef TUNEFORK_SCHEDULE_FINALS_SHORTLIST_H
#define TUNEFORK_SCHEDULE_FINALS_SHORTLIST_H

#include "schedule/finals/contest.h"
#include "schedule/trial_index.h"

/* Enters those that the noise of a search's short timings could be hiding a winner among, the best of each family,
 * and the default configuration. One that was impossibly fast is added to `flagged` instead. */
bool shortlist_enter(Contest *contest, const TrialIndex *trials, cJSON *flagged, Error *error);

#endif
