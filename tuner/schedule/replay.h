/* Searching a recorded table through the loop that drives a live run. The search may know which rows exist, as it
 * knows a script's constraints, and learns a time only after it has spent a trial on that row. */
#ifndef TUNEFORK_SCHEDULE_REPLAY_H
#define TUNEFORK_SCHEDULE_REPLAY_H

#include "import/table.h"

typedef struct {
    const char *strategy; /* NULL for the default */
    uint64_t seed;
    size_t budget;
    size_t jobs;          /* proposals in flight, at least 1; the oldest is answered first */
    const Table *related; /* for a warm start */
    size_t related_count;
} ReplaySetup;

typedef struct {
    const char *strategy;
    const TableRow **trials; /* in the order proposed; free it */
    size_t trial_count;
    const TableRow *best; /* NULL when every trial failed */
    double proposing_s;
} Replay;

bool replay_table(const Table *table, const ReplaySetup *setup, Replay *replay, Error *error);

#endif
