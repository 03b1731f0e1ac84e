#include "model/range.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const double LOGARITHMIC_PART = 2.0 / 3;
/* A split leaves each side at least this part. */
static const double LEAST_PART = 0.3;

char *range_text(const Range *range, Arena *arena) {
    const char *start = arena_format(arena, "%s=%lld", range->dimension, (long long)range->low);
    return arena_format(arena, range->low == range->high ? "%s" : "%s..%lld", start, (long long)range->high);
}

bool range_covers_name(const Range *range, const char *range_name, const char *shape_name) {
    SCOPED(arena_free) Arena arena = {0};
    const char *text = range_text(range, &arena), *at = strstr(range_name, text);
    size_t before = at ? (size_t)(at - range_name) + strlen(range->dimension) + 1 : 0;
    char *rest = NULL;
    int64_t size = at && strncmp(range_name, shape_name, before) == 0 ? strtoll(shape_name + before, &rest, 10) : 0;
    return rest && size >= range->low && size <= range->high && text_equal(rest, at + strlen(text));
}

double range_position(const Range *range, int64_t size) {
    double low = (double)range->low, high = (double)range->high;
    return LOGARITHMIC_PART * log((double)size / low) / log(high / low) +
           (1 - LOGARITHMIC_PART) * ((double)size - low) / (high - low);
}

/* The first size at or beyond that part of the way, but short of `above`. */
static int64_t size_at(const Range *range, int64_t below, int64_t above, double part) {
    double wanted = (1 - part) * range_position(range, below) + part * range_position(range, above);
    for (above--; above - below > 1;) {
        int64_t middle = below + (above - below) / 2;
        *(range_position(range, middle) < wanted ? &below : &above) = middle;
    }
    return above;
}

int64_t range_split(const Range *range, int64_t below, int64_t above) {
    if (above - below < 2)
        return 0;
    int64_t first = size_at(range, below, above, LEAST_PART), roundest = size_at(range, below, above, 1 - LEAST_PART);
    while ((roundest & (roundest - 1)) >= first)
        roundest &= roundest - 1;
    return roundest;
}

size_t range_sample(int64_t low, int64_t high, int64_t sizes[RANGE_SAMPLE_LIMIT]) {
    enum { AT_AN_END = RANGE_SAMPLE_LIMIT / 4, BETWEEN = RANGE_SAMPLE_LIMIT / 2 };
    /* An odd stride meets every remainder by a power of two. */
    int64_t stride = high - low < RANGE_SAMPLE_LIMIT ? 1 : ((high - low - 2 * AT_AN_END) / (BETWEEN - 1) + 1) | 1;
    size_t count = 0;
    for (int64_t size = high, last_few = low + AT_AN_END - 1; size >= low;) {
        sizes[count++] = size;
        if (count < AT_AN_END || size <= last_few)
            size--;
        else
            size = size - stride > last_few ? size - stride : last_few;
    }
    return count;
}
