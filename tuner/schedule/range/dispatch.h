/* Which variant serves which sizes, from the trials so far. A cell is the sizes above one point up to the next. The
 * upper point's winner serves it, since a smaller size seldom takes a variant longer. Sizes that this winner does not
 * allow, or would compile otherwise, go to the winner at the largest of them, and so on. */
#ifndef TUNEFORK_SCHEDULE_RANGE_DISPATCH_H
#define TUNEFORK_SCHEDULE_RANGE_DISPATCH_H

#include "schedule/range/point.h"
#include "script/trace.h"

/* A configuration with one way through its plan: one set of binaries. */
typedef struct {
    Config config;
    cJSON *entry; /* its "family" and "config" */
    Digest trace_key;
    TraceConditions conditions;
} Traced;

enum { PIECE_CHECKS = 4 };

/* It serves the sizes from `from` to `to` at which its conditions hold, and no piece of a lower rank's do. */
typedef struct {
    const Traced *variant;
    Point *point; /* where it is timed: of those that it won, the roundest, which the next run is likely to share */
    int64_t from, to;
    size_t rank;
} Piece;

/* Set `points`. */
typedef struct {
    Points *points;
    const Result *stored; /* whose variants win a tie; may be NULL */
    Piece *pieces;        /* by rank, then by falling size */
    size_t count, capacity;
    int64_t *holes; /* sizes without a piece, at which a race would find one */
    size_t hole_count, hole_capacity;
    int64_t gap; /* a size that the script allows and that no piece will serve; 0 for none */
    /* The rest is the module's own. */
    DigestMap excluded, traced_at;
    Traced **traced;
    size_t traced_count, traced_capacity;
    Arena arena;
} Dispatch;

void dispatch_build(Dispatch *dispatch);
void dispatch_free(Dispatch *dispatch);

/* Whether it may serve anywhere: it is not excluded, and was wrong at no size. */
bool dispatch_admits(const Dispatch *dispatch, const Config *config);
/* Keeps a configuration out from now on, and tells the user why. */
void dispatch_exclude(Dispatch *dispatch, const Config *config, const char *why);
/* The cheapest that is admitted; NULL if there is none. */
const Variant *dispatch_best(const Dispatch *dispatch, const Point *point);
/* The configuration of the stored piece that spans the point. */
bool dispatch_incumbent(const Dispatch *dispatch, const Point *point, Config *config);

/* NULL when none does. */
const Piece *dispatch_serving(const Dispatch *dispatch, int64_t size);
/* The sizes at which to validate a piece: an odd one inside, another near its end, then its first and last. Some may be
 * the same. */
void dispatch_checks(const Dispatch *dispatch, const Piece *piece, int64_t sizes[PIECE_CHECKS]);

#endif
