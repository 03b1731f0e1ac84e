/* Which hardware counters are read on a chip, and what their raw data means. This is the half of CUPTI's profiler that
 * needs no GPU. */
#ifndef TUNEFORK_GPU_WORKER_METRICS_H
#define TUNEFORK_GPU_WORKER_METRICS_H

#include <cupti_profiler_host.h>

#include "base/json.h"

/* Declares the parameters of a CUPTI call. */
#define CUPTI_PARAMETERS(type, name, ...)                                                                              \
    CUpti_##type##_Params name = {.structSize = CUpti_##type##_Params_STRUCT_SIZE, __VA_ARGS__}
#define CUPTI_OK(function, parameters, error) metrics_check(function(parameters), #function, error)
bool metrics_check(CUptiResult result, const char *action, Error *error);

enum { METRIC_LIMIT = 6 };

typedef struct {
    CUpti_Profiler_Host_Object *host;
    const char *names[METRIC_LIMIT];
    size_t kinds[METRIC_LIMIT], count;
    uint8_t *schedule; /* CUPTI's "config image": which counters are read in which pass */
    size_t schedule_bytes, pass_count;
    Arena arena;
} Metrics;

/* Call before anything else of CUPTI's profiler. */
void metrics_load_library(void);
/* Leaves out what the chip, such as "GH100", lacks. `availability` may be NULL. They last as long as the process. */
bool metrics_open(Metrics *metrics, const char *chip, const uint8_t *availability, Error *error);
/* The "counters" of an entry, from data with one range. */
cJSON *metrics_evaluate(Metrics *metrics, const uint8_t *data, size_t data_bytes, Error *error);

#endif
