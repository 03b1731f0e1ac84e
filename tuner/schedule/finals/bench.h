/* Validates and times stored winners again, beside their baselines, and records only what fails. */
#ifndef TUNEFORK_SCHEDULE_FINALS_BENCH_H
#define TUNEFORK_SCHEDULE_FINALS_BENCH_H

#include "schedule/finals/sanitize.h"
#include "store/store.h"

/* On one GPU. */
typedef struct {
    Workers *workers;
    GpuClient *client;
    Space *space;
    StorePaths paths;
    Sanitizing sanitizing;
    bool profile;
    Retiming *retimings;
    size_t count, capacity;
    Store store; /* opened at the first failure, so that a sound folder may be read-only */
    bool is_read_only;
} Bench;

Bench bench_make(Workers *workers, GpuClient *client, Space *space, StorePaths paths, Sanitizing sanitizing,
                 bool profile);
/* Adds a retiming for the best of each family in `result`, which must outlive the bench. A result by energy is only
 * timed where energy cannot be measured. */
bool bench_result(Bench *bench, const Result *result, Error *error);
/* Saves what has failed, and frees the retimings. */
bool bench_close(Bench *bench, Error *error);

#endif
