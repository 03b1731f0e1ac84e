/* The sizes of a range that are measured. Each is a shape like any other, whose trials are journalled and resumed. */
#ifndef TUNEFORK_SCHEDULE_RANGE_POINT_H
#define TUNEFORK_SCHEDULE_RANGE_POINT_H

#include "schedule/job.h"
#include "schedule/part.h"
#include "schedule/search_frame.h"

typedef struct {
    int64_t size;
    Testbed testbed;
    TrialIndex trials;
    Part part;        /* its variants are the valid ones, cheapest first */
    bool is_searched; /* by the run's strategy */
    bool is_raced;    /* its neighbours' best variants have been tried here */
    bool is_due;      /* that was in an earlier run, since when the searches may have found better */
    bool ends_cell;   /* its winner serves the sizes down to the next such point */
    Config *queued;   /* what points_measure will try */
    size_t queued_count, queued_capacity;
} Point;

/* Set the first two fields. It must not move once it is in use. */
typedef struct {
    TuningRun *run;
    const Workload *workload;
    Point **list; /* by rising size */
    size_t count, capacity;
    DigestMap taken; /* by size, whether the script allows any variant there */
    SearchTotals totals;
    SearchFrame frame;
} Points;

/* Whether the script takes the size, and allows a variant at it. */
bool points_can_take(Points *points, int64_t size);
/* NULL when it is not open. */
Point *points_find(const Points *points, int64_t size);
/* Resumes its trials, unless it is open already. */
Point *points_open(Points *points, int64_t size, Error *error);
/* Resumes them again, after a job has added to them. */
bool points_reload(Points *points, Point *point, Error *error);
/* Opens the sizes of the range at which the journal has a failure, from whatever run. */
bool points_open_failures(Points *points, Error *error);
void points_free(Points *points);

/* Does nothing if it has been tried or queued, or is not allowed here. */
void point_queue(Point *point, const Config *config);
/* Compiles and measures what is queued at every point. */
bool points_measure(Points *points, Error *error);
/* A point at which the configuration gave a wrong answer or faulted; NULL if there is none. */
const Point *points_refutation(const Points *points, const Config *config);

#endif
