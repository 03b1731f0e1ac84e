/* Validates and times stored winners again, beside their baselines, and stores nothing. */
#ifndef TUNEFORK_SCHEDULE_BENCH_H
#define TUNEFORK_SCHEDULE_BENCH_H

#include "schedule/sanitize.h"

typedef struct {
    Sanitizing sanitizing;
    bool profile;
} BenchSettings;

/* Adds a line to `lines` for the best of each family in `result`: its entry as measured now, with "task", "gpu", the
 * result's identity, "winner", "stored_us", "baseline_us", "outcome" and, when that is not "timed", "detail". A result
 * by energy has "stored_uj" too, and is only timed where energy cannot be measured. */
bool bench_result(Rig *rig, Station *station, Space *space, const cJSON *result, BenchSettings settings, cJSON *lines,
                  Error *error);

#endif
