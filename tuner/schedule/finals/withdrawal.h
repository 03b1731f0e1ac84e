/* What is recorded when a stored entry fails in a contest that gives no result to replace its own. */
#ifndef TUNEFORK_SCHEDULE_FINALS_WITHDRAWAL_H
#define TUNEFORK_SCHEDULE_FINALS_WITHDRAWAL_H

#include "schedule/finals/contest.h"
#include "store/store.h"

/* `contestant` ran for `entry`, and has failed. `staleness` is why it was not the very variant that was stored, or
 * NULL. The entry fails if it was; otherwise a winner makes its result stale. */
bool withdrawal_record(Store *store, TrialIndex *trials, const Result *result, const ResultEntry *entry,
                       const Contestant *contestant, const char *staleness, Error *error);

#endif
