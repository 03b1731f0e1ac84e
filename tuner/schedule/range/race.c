#include "schedule/range/race.h"

#include <math.h>
#include <stdlib.h>

/* From each side of a point: so many from the nearest that was raced, and from those that were searched. */
enum { FROM_NEIGHBOUR = 3, FROM_SEARCHES = 7, OWN_HINTS = 2 };
/* The number of waves of tiles alone can make up for being this much slower at another size. */
static const double HOPEFUL = 1.5;
/* What is taken to be lost in a cell whose ends agree, and in one whose winner has no time at its lower end. */
static const double UNSEEN_LOSS = 0.02, UNKNOWN_LOSS = 0.1;
/* A cell is split while its loss, times its part of the range, is above this. */
static const double WORTH_A_SPLIT = 0.0005;
/* Enough for the cores to compile their references side by side. */
enum { SPLITS_A_ROUND = 8 };

static bool can_run(const Dispatch *dispatch, const Point *point, const Config *config) {
    return domain_allows(point->testbed.instance->domains[config->family], config) && dispatch_admits(dispatch, config);
}

/* Notes the configuration's values, and says whether any was new. */
static bool adds_a_value(DigestMap *seen, const Config *config) {
    size_t before = seen->count;
    for (uint64_t i = 0; i < CONFIG_MAX_PARAMETERS; i++)
        digest_map_put(seen, digest_bytes((const uint64_t[]){config->family, i, config->positions[i]}, 24), 0);
    return seen->count > before;
}

/* The leaders of a search are much alike, so each that is taken is the best with some value of a parameter. */
static size_t enter_from(const Dispatch *dispatch, Point *point, const Point *other, size_t most) {
    SCOPED(digest_map_free) DigestMap seen = {0};
    size_t count = 0;
    double limit = INFINITY;
    for (size_t i = 0; i < other->part.variant_count && count < most && other->part.variants[i].cost <= limit; i++) {
        const Variant *variant = &other->part.variants[i];
        if (!can_run(dispatch, point, &variant->config) || !adds_a_value(&seen, &variant->config))
            continue;
        limit = count++ ? limit : HOPEFUL * variant->cost;
        point_queue(point, &variant->config);
    }
    return count;
}

/* Of the points that end cells, or of those that fill holes, where other variants may run. Returns how many can run at
 * this one. */
static size_t enter_side(const Dispatch *dispatch, size_t position, size_t step, bool of_cells) {
    const Points *points = dispatch->points;
    Point *point = points->list[position];
    size_t near = 0, searched = 0;
    for (size_t i = position + step; i < points->count && !searched; i += step) {
        const Point *other = points->list[i];
        if (!near && other->is_raced && other->ends_cell == of_cells)
            near = enter_from(dispatch, point, other, FROM_NEIGHBOUR);
        if (other->is_searched && other->ends_cell == of_cells)
            searched = enter_from(dispatch, point, other, FROM_SEARCHES);
    }
    return near + searched;
}

void race_enter(const Dispatch *dispatch, Point *point) {
    const Instance *instance = point->testbed.instance;
    size_t position = 0;
    while (dispatch->points->list[position] != point)
        position++;
    size_t entered = enter_side(dispatch, position, 1, true) + enter_side(dispatch, position, SIZE_MAX, true),
           hints = 0;
    if (!point->ends_cell)
        entered += enter_side(dispatch, position, 1, false) + enter_side(dispatch, position, SIZE_MAX, false);
    Config stored;
    if (dispatch_incumbent(dispatch, point, &stored))
        point_queue(point, &stored);
    /* A script's hints follow the shape. Those of the leading family are tried, or all if nothing else can run. */
    uint16_t leading = point->queued_count ? point->queued[0].family : UINT16_MAX;
    for (size_t i = 0; i < instance->start_count; i++)
        if (!entered || (instance->starts[i].family == leading && hints++ < OWN_HINTS))
            point_queue(point, &instance->starts[i]);
    point->is_raced = true;
    point->is_due = false;
}

int64_t race_nearest_size(Points *points, int64_t size, int64_t limit) {
    enum { NEAR = 256 };
    for (int64_t tried = size; tried && tried < limit && tried < size + NEAR; tried++)
        if (points_can_take(points, tried))
            return tried;
    return 0;
}

typedef struct {
    int64_t below, above;
    double worth;
} Split;

static Split weigh(const Dispatch *dispatch, const Point *below, const Point *above) {
    const Range *range = &dispatch->points->workload->shape.range;
    const Variant *best = dispatch_best(dispatch, below);
    const Piece *piece = dispatch_serving(dispatch, above->size);
    double loss = best && piece ? part_cost(&below->part, &piece->variant->config) / best->cost - 1 : 0;
    double part = range_position(range, above->size) - range_position(range, below->size);
    return (Split){below->size, above->size, part * (UNSEEN_LOSS + (isinf(loss) ? UNKNOWN_LOSS : fmin(loss, 1)))};
}

static int worthiest_first(const void *left, const void *right) {
    const Split *a = left, *b = right;
    return a->worth != b->worth ? (a->worth < b->worth) - (a->worth > b->worth) : (a->above < b->above) * 2 - 1;
}

size_t race_again(const Dispatch *dispatch) {
    size_t count = 0;
    for (size_t i = dispatch->points->count; i-- > 0 && count < SPLITS_A_ROUND;) {
        count += dispatch->points->list[i]->is_due;
        if (dispatch->points->list[i]->is_due)
            race_enter(dispatch, dispatch->points->list[i]);
    }
    return count;
}

bool race_split_cells(const Dispatch *dispatch, size_t *count, Error *error) {
    Points *points = dispatch->points;
    SCOPED(memory_free) Split *splits = memory_new(points->count, sizeof *splits);
    size_t split_count = 0;
    const Point *below = NULL;
    for (size_t i = 0; i < points->count; i++) {
        if (below && points->list[i]->ends_cell)
            splits[split_count++] = weigh(dispatch, below, points->list[i]);
        below = points->list[i]->ends_cell ? points->list[i] : below;
    }
    qsort(splits, split_count, sizeof *splits, worthiest_first);
    bool healthy = true;
    *count = 0;
    for (size_t i = 0; healthy && i < split_count && *count < SPLITS_A_ROUND && splits[i].worth > WORTH_A_SPLIT; i++) {
        int64_t middle = range_split(&points->workload->shape.range, splits[i].below, splits[i].above);
        int64_t size = race_nearest_size(points, middle, splits[i].above);
        Point *point = size ? points_open(points, size, error) : NULL;
        healthy = point || !size;
        if (point) {
            point->ends_cell = true;
            race_enter(dispatch, point);
            ++*count;
        }
    }
    return healthy;
}
