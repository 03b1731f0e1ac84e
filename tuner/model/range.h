/* The sizes that one dimension of a shape takes, as in --shape k=64,m=1..8192. */
#ifndef TUNEFORK_MODEL_RANGE_H
#define TUNEFORK_MODEL_RANGE_H

#include "base/text.h"

/* Both ends are included. */
typedef struct {
    const char *dimension; /* NULL for a shape that is no range */
    int64_t low, high;
} Range;

/* "m=1..8192", or "m=7" for one size. */
char *range_text(const Range *range, Arena *arena);
/* Whether a shape that is named by its sizes, as "k=64,m=33", lies in the range that is named "k=64,m=1..8192". */
bool range_covers_name(const Range *range, const char *range_name, const char *shape_name);

/* Where a size lies in the range, from 0 to 1. Users care for each doubling, and more for those that hold many sizes.
 */
double range_position(const Range *range, int64_t size);
/* The roundest size near the middle of those strictly between two; 0 if there is none. Tiles end at round sizes. */
int64_t range_split(const Range *range, int64_t below, int64_t above);

/* The sizes from `high` down to `low`. Of more than the limit: those at both ends, and evenly spaced ones between. */
enum { RANGE_SAMPLE_LIMIT = 8192 };
size_t range_sample(int64_t low, int64_t high, int64_t sizes[RANGE_SAMPLE_LIMIT]);

#endif
