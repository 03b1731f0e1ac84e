/* Finding where a range's winner changes: variants that did well nearby are timed at more and more sizes. They are
 * compiled already, so a size costs a small part of a search. */
#ifndef TUNEFORK_SCHEDULE_RANGE_RACE_H
#define TUNEFORK_SCHEDULE_RANGE_RACE_H

#include "schedule/range/dispatch.h"

/* Queues at the point the variants that might win there. */
void race_enter(const Dispatch *dispatch, Point *point);
/* Enters a few of the points that are due. Returns how many. */
size_t race_again(const Dispatch *dispatch);
/* Of a dispatch that is built. Splits the few cells where most may be lost, and enters their new points. Sets how many,
 * which is 0 once no cell is worth it. */
bool race_split_cells(const Dispatch *dispatch, size_t *count, Error *error);
/* The first size from `size` on, and short of `limit`, that the script takes; 0 if none is near. */
int64_t race_nearest_size(Points *points, int64_t size, int64_t limit);

#endif
