/* What the problems of one stage learn from each other. Among problems of like size one is the scout, whose search
 * explores. The others try what did well nearby, which is compiled already, and then small changes to their best. */
#ifndef TUNEFORK_SCHEDULE_SIBLINGS_H
#define TUNEFORK_SCHEDULE_SIBLINGS_H

#include "schedule/part.h"
#include "store/winners.h"

/* Finds the scout of the part that was added last, and what the results in `winners` chose for such problems. */
void siblings_welcome(const Parts *parts, const Winners *winners);
/* Lets a part's variants guide the other scouts' searches, and theirs its own. */
void siblings_exchange(const Parts *parts, Part *part);
/* The same for one new trial. */
void siblings_tell(const Parts *parts, const Part *part, const Config *config, double cost);

/* Whether a family of the part's stage has only ever faulted or hung, too often to go on. */
bool siblings_gave_up(const Parts *parts, const Part *part, size_t family);
/* Sets `*found`, or else marks the part as exhausted. */
bool siblings_propose(const Parts *parts, Part *part, Config *config, bool *found, Error *error);

#endif
