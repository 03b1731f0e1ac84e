/* What the problems of one stage learn from each other. Among problems of like size one is the pilot, whose search
 * explores. The others try what did well nearby, which is compiled already, and then small changes to their best. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_TRANSFER_H
#define TUNEFORK_SCHEDULE_NETWORK_TRANSFER_H

#include "schedule/part.h"
#include "store/winners.h"

/* Finds the pilot of the part that was added last, and what the results in `winners` chose for such problems. */
void transfer_add_part(const Parts *parts, const Winners *winners);
/* Lets a part's variants guide the other pilots' searches, and theirs its own. */
void transfer_exchange(const Parts *parts, Part *part);
/* The same for one new trial. */
void transfer_tell(const Parts *parts, const Part *part, const Config *config, double cost);

/* Whether a family of the part's stage has only ever faulted or hung, too often to go on. */
bool transfer_gave_up(const Parts *parts, const Part *part, size_t family);
/* Sets `*found`, or else marks the part as exhausted. */
bool transfer_propose(const Parts *parts, Part *part, Config *config, bool *found, Error *error);

#endif
