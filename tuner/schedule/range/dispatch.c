#include "schedule/range/dispatch.h"

#include <stdlib.h>

/* A search times to about 1%. A variant this close to the best keeps its place, which makes for few pieces. */
static const double TIE = 1.02;
/* In one cell: the pieces, and the sizes that are passed over because nothing can run there. */
enum { MOST_RANKS = 12, MOST_REFUSED = 64, MOST_FAILED = 3 };

/* The pieces that serve one cell, by rank, as positions among all. */
typedef struct {
    int64_t from, to;
    size_t pieces[MOST_RANKS], count;
} Cell;

bool dispatch_admits(const Dispatch *dispatch, const Config *config) {
    return !digest_map_get(&dispatch->excluded, config_digest(config), NULL) &&
           !points_refutation(dispatch->points, config);
}

static cJSON *encode_variant(const Dispatch *dispatch, const Config *config) {
    const Family *family = &dispatch->points->run->space->families[config->family];
    cJSON *entry = cJSON_CreateObject();
    json_set_string(entry, "family", family->name);
    json_set(entry, "config", config_encode(family, config));
    return entry;
}

void dispatch_exclude(Dispatch *dispatch, const Config *config, const char *why) {
    enum { MOST_TOLD = 4 };
    SCOPED(json_free) cJSON *entry = encode_variant(dispatch, config);
    size_t number = 0;
    if (digest_map_enrol(&dispatch->excluded, config_digest(config), &number) && number < MOST_TOLD)
        warn_user("shape %s: %s %s is left out: %s", dispatch->points->workload->shape.name,
                  json_string(entry, "family", ""), config_text(&dispatch->arena, json_get(entry, "config")), why);
}

const Variant *dispatch_best(const Dispatch *dispatch, const Point *point) {
    for (size_t i = 0; i < point->part.variant_count; i++)
        if (dispatch_admits(dispatch, &point->part.variants[i].config))
            return &point->part.variants[i];
    return NULL;
}

bool dispatch_incumbent(const Dispatch *dispatch, const Point *point, Config *config) {
    for (size_t i = 0; dispatch->stored && i < dispatch->stored->piece_count; i++) {
        const ResultPiece *piece = &dispatch->stored->pieces[i];
        if (piece->sizes.low <= point->size && point->size <= piece->sizes.high &&
            instance_read_config(point->testbed.instance, piece->result->winner->json, config))
            return true;
    }
    return false;
}

/* NULL, and it is excluded, if its plan cannot be followed. Equal traces give one pointer. */
static const Traced *trace_at(Dispatch *dispatch, const Point *point, const Config *config) {
    Digest place = digest_join(config_digest(config), (Digest){.low = (uint64_t)point->size});
    size_t position = dispatch->traced_count;
    if (digest_map_get(&dispatch->traced_at, place, &position))
        return dispatch->traced[position];
    Error cause;
    cJSON *entry = encode_variant(dispatch, config);
    Tracing tracing = {.entry = entry, .dimension = dispatch->points->workload->shape.range.dimension};
    SCOPED(json_free) cJSON *trace = trace_sketch(point->testbed.instance, tracing, &cause);
    if (!trace) {
        dispatch_exclude(dispatch, config, cause.message);
        cJSON_Delete(entry);
        return NULL;
    }
    Digest key = json_digest(trace), identity = digest_join(config_digest(config), key);
    if (digest_map_get(&dispatch->traced_at, identity, &position)) {
        cJSON_Delete(entry);
    } else {
        Traced *traced = arena_new(&dispatch->arena, 1, sizeof *traced);
        *traced = (Traced){*config, entry, key, trace_conditions(trace, &dispatch->arena)};
        dispatch->traced =
            memory_reserve(dispatch->traced, &dispatch->traced_capacity, ++dispatch->traced_count, sizeof(Traced *));
        dispatch->traced[position] = traced;
    }
    digest_map_put(&dispatch->traced_at, identity, position);
    digest_map_put(&dispatch->traced_at, place, position);
    return dispatch->traced[position];
}

static bool ties(const Dispatch *dispatch, const Point *point, const Variant *best, const Config *config) {
    return part_cost(&point->part, config) <= TIE * best->cost && dispatch_admits(dispatch, config);
}

/* Of those that tie at the point: that of the piece above, the stored one, one that serves elsewhere, or the best. */
static const Traced *choose(Dispatch *dispatch, const Point *point, const Piece *above) {
    const Traced *chosen = NULL;
    for (const Variant *best; !chosen && (best = dispatch_best(dispatch, point));) {
        if (above && trace_holds(&above->variant->conditions, point->size) &&
            ties(dispatch, point, best, &above->variant->config))
            return above->variant;
        Config config = best->config, stored;
        for (size_t i = 0; i < dispatch->count; i++)
            if (ties(dispatch, point, best, &dispatch->pieces[i].variant->config))
                config = dispatch->pieces[i].variant->config;
        if (dispatch_incumbent(dispatch, point, &stored) && ties(dispatch, point, best, &stored))
            config = stored;
        chosen = trace_at(dispatch, point, &config);
    }
    return chosen;
}

/* The greatest power of two that divides it. */
static int64_t roundness(int64_t size) {
    return size & -size;
}

/* False if nothing can serve at the point. */
static bool add_winner(Dispatch *dispatch, Cell *cell, const Cell *previous, Point *point) {
    Piece *above = cell->count < previous->count ? &dispatch->pieces[previous->pieces[cell->count]] : NULL;
    const Traced *variant = choose(dispatch, point, above);
    if (!variant)
        return false;
    if (above && above->variant == variant) {
        above->from = cell->from;
        if (roundness(point->size) > roundness(above->point->size) && above != dispatch->pieces)
            above->point = point;
        cell->pieces[cell->count] = previous->pieces[cell->count];
    } else {
        cell->pieces[cell->count] = dispatch->count;
        ARRAY_PUSH(dispatch->pieces, dispatch->count, dispatch->capacity,
                   (Piece){variant, point, cell->from, cell->to, cell->count});
    }
    cell->count++;
    return true;
}

static bool is_served(const Dispatch *dispatch, const Cell *cell, int64_t size) {
    for (size_t i = 0; i < cell->count; i++)
        if (trace_holds(&dispatch->pieces[cell->pieces[i]].variant->conditions, size))
            return true;
    return false;
}

static void fill_holes(Dispatch *dispatch, Cell *cell, const Cell *previous) {
    int64_t sizes[RANGE_SAMPLE_LIMIT];
    size_t count = range_sample(cell->from, cell->to, sizes), refused = 0, failed = 0;
    for (size_t i = 0; i < count && refused < MOST_REFUSED && failed < MOST_FAILED; i++) {
        if (is_served(dispatch, cell, sizes[i]))
            continue;
        if (!points_can_take(dispatch->points, sizes[i])) {
            refused++;
            continue;
        }
        Point *point = points_find(dispatch->points, sizes[i]);
        if (cell->count < MOST_RANKS && !(point && point->is_raced)) {
            ARRAY_PUSH(dispatch->holes, dispatch->hole_count, dispatch->hole_capacity, sizes[i]);
            return;
        }
        if (cell->count == MOST_RANKS || !add_winner(dispatch, cell, previous, point)) {
            dispatch->gap = sizes[i];
            failed++;
        }
    }
}

static int dispatch_order(const void *left, const void *right) {
    const Piece *a = left, *b = right;
    return a->rank != b->rank ? (a->rank > b->rank) - (a->rank < b->rank) : (a->to < b->to) - (a->to > b->to);
}

/* Of the points before a position, the last that ends a cell and has a variant to serve it. */
static size_t end_of_cell_below(const Dispatch *dispatch, size_t position) {
    while (position-- > 0)
        if (dispatch->points->list[position]->ends_cell && dispatch_best(dispatch, dispatch->points->list[position]))
            return position;
    return SIZE_MAX;
}

void dispatch_build(Dispatch *dispatch) {
    const Points *points = dispatch->points;
    const Range *range = &points->workload->shape.range;
    Cell previous = {.from = range->high + 1};
    dispatch->count = dispatch->hole_count = 0;
    dispatch->gap = 0;
    for (size_t top = end_of_cell_below(dispatch, points->count), next; top != SIZE_MAX; top = next) {
        next = end_of_cell_below(dispatch, top);
        Cell cell = {.from = next == SIZE_MAX ? range->low : points->list[next]->size + 1, .to = previous.from - 1};
        add_winner(dispatch, &cell, &previous, points->list[top]);
        fill_holes(dispatch, &cell, &previous);
        previous = cell;
    }
    if (dispatch->count)
        qsort(dispatch->pieces, dispatch->count, sizeof(Piece), dispatch_order);
}

void dispatch_free(Dispatch *dispatch) {
    for (size_t i = 0; i < dispatch->traced_count; i++)
        cJSON_Delete(dispatch->traced[i]->entry);
    free(dispatch->traced);
    free(dispatch->pieces);
    free(dispatch->holes);
    digest_map_free(&dispatch->excluded);
    digest_map_free(&dispatch->traced_at);
    arena_free(&dispatch->arena);
}

const Piece *dispatch_serving(const Dispatch *dispatch, int64_t size) {
    for (size_t i = 0; i < dispatch->count; i++) {
        const Piece *piece = &dispatch->pieces[i];
        if (piece->from <= size && size <= piece->to && trace_holds(&piece->variant->conditions, size))
            return piece;
    }
    return NULL;
}

/* Between a size that the piece serves and one that it does not, where a sample has skipped some. */
static int64_t find_edge(const Dispatch *dispatch, const Piece *piece, int64_t inside, int64_t outside) {
    while (llabs(inside - outside) > 1) {
        int64_t middle = inside + (outside - inside) / 2;
        *(dispatch_serving(dispatch, middle) == piece ? &inside : &outside) = middle;
    }
    return inside;
}

/* Of a few from `first` on, the first of the least round. */
static int64_t oddest(const int64_t *sizes, size_t first, size_t count) {
    enum { LOOKED_AT = 8 };
    int64_t best = sizes[first < count ? first : count - 1];
    for (size_t i = first; i < count && i < first + LOOKED_AT; i++)
        best = roundness(sizes[i]) < roundness(best) ? sizes[i] : best;
    return best;
}

void dispatch_checks(const Dispatch *dispatch, const Piece *piece, int64_t sizes[PIECE_CHECKS]) {
    int64_t sample[RANGE_SAMPLE_LIMIT], served[RANGE_SAMPLE_LIMIT] = {piece->point->size};
    int64_t above = piece->to + 1, below = piece->from - 1;
    size_t sampled = range_sample(piece->from, piece->to, sample), count = 0;
    for (size_t i = 0; i < sampled; i++) {
        if (dispatch_serving(dispatch, sample[i]) != piece)
            continue;
        above = count || !i ? above : sample[i - 1];
        below = i + 1 < sampled ? sample[i + 1] : piece->from - 1;
        served[count++] = sample[i];
    }
    count += !count;
    /* Half-way between two round sizes is round too. */
    sizes[0] = oddest(served, count * 5 / 13, count);
    sizes[1] = oddest(served, 1, count);
    sizes[2] = find_edge(dispatch, piece, served[count - 1], below);
    sizes[3] = find_edge(dispatch, piece, served[0], above);
}
