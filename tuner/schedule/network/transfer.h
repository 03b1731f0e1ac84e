/* What the problems of one stage learn from each other. Among problems of like size one is the pilot, whose search
 * explores for the others. */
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

/* Whether they are two problems of one stage; and also both pilots, whose searches have begun. */
bool transfer_are_siblings(const Part *left, const Part *right);
bool transfer_are_fellow_pilots(const Part *left, const Part *right);
double transfer_log_size(double size);
/* Between siblings' sizes, in doublings summed over the dimensions. */
double transfer_distance(const Part *left, const Part *right);

#endif
