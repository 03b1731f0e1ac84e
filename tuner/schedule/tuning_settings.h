/* What the user asks of a tuning run. */
#ifndef TUNEFORK_SCHEDULE_TUNING_SETTINGS_H
#define TUNEFORK_SCHEDULE_TUNING_SETTINGS_H

#include "import/table.h"
#include "model/progress.h"
#include "model/result.h"
#include "schedule/finals/sanitize.h"

/* Where the model-based search has all but stopped improving on the public spaces. */
enum { TUNING_DEFAULT_BUDGET = 200 };

typedef struct {
    void *context;
    /* Called often during a search, and with NULL when the line should be taken down. */
    void (*progress)(void *context, const Progress *progress);
    /* `line` is what `tune --json` prints: the result, with "reused", "new_trials", "wall_s" and "profile". */
    void (*result)(void *context, const Result *result, const cJSON *line);
} TuningObserver;

typedef struct {
    const Workload *workloads;
    size_t workload_count;
    const char *folder;
    const char *strategy; /* NULL for the default */
    uint64_t seed;
    size_t budget;          /* trials at each shape and precision, earlier runs' included; SIZE_MAX for no limit */
    bool budget_is_default; /* a task with stages then sets its own */
    double time_s;          /* for the whole run, from `started_s`; 0 for no limit */
    double started_s;
    CacheMode cache;
    TimerKind timer;
    Objective objective;
    Shard shard;
    Sanitizing sanitizing;
    bool profile, retime, allow_unvalidated, no_baseline;
    bool replace;                    /* even what schedule/finals/replacement.h would keep */
    const char **warm_start_folders; /* none for a cold start */
    size_t warm_start_count;
    Table *warm_start_tables;
    size_t warm_start_table_count;
    double compile_timeout_s;
    TuningObserver observer;
} TuningSettings;

#endif
