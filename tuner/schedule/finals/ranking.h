/* Who wins a contest that has been run. */
#ifndef TUNEFORK_SCHEDULE_FINALS_RANKING_H
#define TUNEFORK_SCHEDULE_FINALS_RANKING_H

#include "schedule/finals/contest_state.h"

bool contestant_is_timed(const Contestant *contestant);
/* Whether it is of `auto` as a guest. */
bool contestant_is_guest(const Contest *contest, const Contestant *contestant);
/* Of one that is timed, under the testbed's objective. */
double contestant_cost(const Contest *contest, const Contestant *contestant);

/* The winner of one family, or with NULL of all; NULL when none is valid. Noise must not pick it, so a tie goes to the
 * incumbent, or else to the first in the script's order. */
Contestant *ranking_choose(const Contest *contest, const char *family);
/* Whether it may win, and does not measurably cost more than the cheapest that may. */
bool ranking_ties_for_first(const Contest *contest, const Contestant *contestant);

#endif
