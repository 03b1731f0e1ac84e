#include "gpu/worker/metrics.h"

#include <dlfcn.h>
#include <math.h>

#include "base/file.h"

/* A metric's name is a counter's and then how to roll it up. Chips differ in the first. */
static const struct {
    const char *field, *counters[2], *rollup;
    bool is_percentage;
} kinds[METRIC_LIMIT] = {
    {"dram_read_bytes", {"dram__bytes_read", "dram__bytes_op_read"}, "sum", false},
    {"dram_write_bytes", {"dram__bytes_write", "dram__bytes_op_write"}, "sum", false},
    {"l2_bytes", {"lts__t_bytes"}, "sum", false},
    /* Of active cycles, since the range also holds the host's delays. */
    {"tensor_active", {"sm__pipe_tensor_cycles_active"}, "avg.pct_of_peak_sustained_active", true},
    {"bank_conflicts", {"l1tex__data_bank_conflicts_pipe_lsu_mem_shared"}, "sum", false},
    {"shared_wavefronts", {"l1tex__data_pipe_lsu_wavefronts_mem_shared"}, "sum", false},
};

static const char *advice_for(CUptiResult result) {
    switch (result) {
    case CUPTI_ERROR_INSUFFICIENT_PRIVILEGES:
        return "; this user is not permitted to read them, which the driver's NVreg_RestrictProfilingToAdminUsers "
               "decides";
    case CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES:
        return "; this virtual GPU is not permitted to read them";
    case CUPTI_ERROR_HARDWARE_BUSY:
    case CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED:
        return "; another profiler, or a monitor such as DCGM, is using them";
    default:
        return "";
    }
}

bool metrics_check(CUptiResult result, const char *action, Error *error) {
    const char *name = "an unknown error";
    if (result == CUPTI_SUCCESS)
        return true;
    cuptiGetResultString(result, &name);
    return error_set(error, STATUS_ENVIRONMENT, "%s in %s%s", name, action, advice_for(result));
}

/* CUPTI opens it by its bare name, and this program's run path does not apply to that. */
void metrics_load_library(void) {
    union {
        CUptiResult (*function)(CUptiResult, const char **);
        void *address;
    } inside_cupti = {cuptiGetResultString};
    Dl_info found;
    SCOPED(arena_free) Arena arena = {0};
    if (dladdr(inside_cupti.address, &found) && found.dli_fname)
        dlopen(path_join(&arena, path_folder(&arena, found.dli_fname), "libnvperf_host.so"), RTLD_LAZY);
}

/* CUPTI crashes on a name that the chip does not have, so names are looked up in its list first. */
static bool choose(Metrics *metrics, const char *chip, Error *error) {
    CUPTI_PARAMETERS(Profiler_Host_GetBaseMetrics, known, .pHostObject = metrics->host,
                     .metricType = CUPTI_METRIC_TYPE_COUNTER);
    if (!CUPTI_OK(cuptiProfilerHostGetBaseMetrics, &known, error))
        return false;
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++) {
        const char *const *counters = kinds[kind].counters;
        for (size_t i = 0; i < COUNT_OF(kinds[kind].counters) && counters[i]; i++) {
            if (text_find(counters[i], known.ppMetricNames, known.numMetrics) < 0)
                continue;
            metrics->kinds[metrics->count] = kind;
            metrics->names[metrics->count++] = arena_format(&metrics->arena, "%s.%s", counters[i], kinds[kind].rollup);
            break;
        }
    }
    return metrics->count || error_set(error, STATUS_ENVIRONMENT, "the chip %s has none of them", chip);
}

static bool schedule(Metrics *metrics, Error *error) {
    CUPTI_PARAMETERS(Profiler_Host_ConfigAddMetrics, wanted, .pHostObject = metrics->host,
                     .ppMetricNames = metrics->names, .numMetrics = metrics->count);
    CUPTI_PARAMETERS(Profiler_Host_GetConfigImageSize, size, .pHostObject = metrics->host);
    if (!CUPTI_OK(cuptiProfilerHostConfigAddMetrics, &wanted, error) ||
        !CUPTI_OK(cuptiProfilerHostGetConfigImageSize, &size, error))
        return false;
    metrics->schedule_bytes = size.configImageSize;
    metrics->schedule = arena_new(&metrics->arena, size.configImageSize, 1);
    CUPTI_PARAMETERS(Profiler_Host_GetConfigImage, image, .pHostObject = metrics->host,
                     .configImageSize = metrics->schedule_bytes, .pConfigImage = metrics->schedule);
    CUPTI_PARAMETERS(Profiler_Host_GetNumOfPasses, passes, .configImageSize = metrics->schedule_bytes,
                     .pConfigImage = metrics->schedule);
    bool scheduled = CUPTI_OK(cuptiProfilerHostGetConfigImage, &image, error) &&
                     CUPTI_OK(cuptiProfilerHostGetNumOfPasses, &passes, error);
    metrics->pass_count = passes.numOfPasses;
    return scheduled;
}

bool metrics_open(Metrics *metrics, const char *chip, const uint8_t *availability, Error *error) {
    CUPTI_PARAMETERS(Profiler_Host_Initialize, start, .profilerType = CUPTI_PROFILER_TYPE_RANGE_PROFILER,
                     .pChipName = chip, .pCounterAvailabilityImage = availability);
    if (!CUPTI_OK(cuptiProfilerHostInitialize, &start, error))
        return false;
    *metrics = (Metrics){.host = start.pHostObject};
    return choose(metrics, chip, error) && schedule(metrics, error);
}

cJSON *metrics_evaluate(Metrics *metrics, const uint8_t *data, size_t data_bytes, Error *error) {
    double values[METRIC_LIMIT] = {0};
    CUPTI_PARAMETERS(Profiler_Host_EvaluateToGpuValues, evaluation, .pHostObject = metrics->host,
                     .pCounterDataImage = data, .counterDataImageSize = data_bytes, .ppMetricNames = metrics->names,
                     .numMetrics = metrics->count, .pMetricValues = values);
    if (!CUPTI_OK(cuptiProfilerHostEvaluateToGpuValues, &evaluation, error))
        return NULL;
    cJSON *counters = cJSON_CreateObject();
    for (size_t i = 0; i < metrics->count; i++) {
        bool is_percentage = kinds[metrics->kinds[i]].is_percentage;
        /* A counter that could not be read gives NaN. */
        if (isfinite(values[i]))
            json_set_rounded(counters, kinds[metrics->kinds[i]].field, values[i] / (is_percentage ? 100 : 1),
                             is_percentage ? 3 : 6);
    }
    if (counters->child)
        return counters;
    cJSON_Delete(counters);
    return error_null(error, STATUS_ENVIRONMENT, "CUPTI gave no value for any of them");
}
