/* Compiling ahead. A network's first steps wait for each other: references, captured inputs, each stage's default,
 * the whole, the next layout. What they will compile is known from the start, so idle cores do it meanwhile. */
#ifndef TUNEFORK_SCHEDULE_FORESIGHT_H
#define TUNEFORK_SCHEDULE_FORESIGHT_H

#include "schedule/ledger.h"

/* For the task's default and its first `count` starts, except those that the ledger has. */
bool foresight_of_starts(Venue *task, const Ledger *ledger, size_t count, Error *error);
/* For a new layout: its own launches, and the reference and the default of each problem. */
bool foresight_of_layout(const Venue *task, const Plan *outline, Error *error);

#endif
