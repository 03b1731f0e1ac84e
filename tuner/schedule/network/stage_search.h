/* What a stage's problem tries next: what did well nearby, which is compiled already, small changes to its best, and
 * then its own search's proposals. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_STAGE_SEARCH_H
#define TUNEFORK_SCHEDULE_NETWORK_STAGE_SEARCH_H

#include "schedule/part.h"

/* Whether a family of the part's stage has only ever faulted or hung, too often to go on. */
bool stage_search_gave_up(const Parts *parts, const Part *part, size_t family);
/* Lists what it would try before its own search's proposals if no result came in, and lowers `*count` to how many. */
bool stage_search_foresee(const Parts *parts, Part *part, Config *list, size_t *count, Error *error);
/* Sets `*found`, or else marks the part as exhausted. */
bool stage_search_propose(const Parts *parts, Part *part, Config *config, bool *found, Error *error);
/* Whether a region that has nothing valid can still try its plain kernels, which `config` then is. */
bool stage_search_last_resort(const Part *part, Config *config);

#endif
