/* What the regions of one model learn from those of another: the cache keeps the leaders of each template at each size.
 * They are only suggestions, so a file that is missing or damaged is passed over. */
#ifndef TUNEFORK_SCHEDULE_NETWORK_REGION_CACHE_H
#define TUNEFORK_SCHEDULE_NETWORK_REGION_CACHE_H

#include "schedule/part.h"

/* Adds those of the nearest sizes to a region's earlier choices. */
void region_cache_read(Part *part);
/* Keeps the leaders of every region that was searched. */
void region_cache_write(const Parts *parts);

#endif
