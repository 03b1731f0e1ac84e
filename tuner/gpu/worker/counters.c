#include "gpu/worker/counters.h"

#include <cupti_range_profiler.h>
#include <cupti_target.h>
#include <stdlib.h>

#include "gpu/worker/entries.h"
#include "gpu/worker/metrics.h"
#include "gpu/worker/timer.h"

/* What lasts from one request to the next. */
static struct {
    Metrics metrics;
    CUcontext context;
    Timer timer; /* for its buffer that flushes L2 */
} profiler;

static void require(Gpu *gpu, bool succeeded, const Error *error) {
    if (!succeeded)
        gpu_fail(gpu, STATUS_ENVIRONMENT, "%s", error->message);
}

static void check(Gpu *gpu, CUptiResult result, const char *action) {
    Error error;
    require(gpu, metrics_check(result, action, &error), &error);
}

#define CUPTI(gpu, function, parameters) check(gpu, function(parameters), #function)

static void check_support(Gpu *gpu) {
    CUPTI_PARAMETERS(Profiler_DeviceSupported, device, .cuDevice = gpu->handle, .api = CUPTI_PROFILER_RANGE_PROFILING);
    CUPTI(gpu, cuptiProfilerDeviceSupported, &device);
    const struct {
        CUpti_Profiler_Support_Level level;
        const char *where;
    } aspects[] = {{device.architecture, "on this architecture"},
                   {device.sli, "under SLI"},
                   {device.vGpu, "on this virtual GPU"},
                   {device.confidentialCompute, "under confidential computing"},
                   {device.cmp, "on this model"},
                   {device.wsl, "under this WSL"}};
    for (size_t i = 0; device.isSupported != CUPTI_PROFILER_CONFIGURATION_SUPPORTED && i < COUNT_OF(aspects); i++)
        if (aspects[i].level == CUPTI_PROFILER_CONFIGURATION_UNSUPPORTED ||
            aspects[i].level == CUPTI_PROFILER_CONFIGURATION_DISABLED)
            gpu_fail(gpu, STATUS_ENVIRONMENT, "profiling is not permitted %s", aspects[i].where);
}

static void start_profiler(Gpu *gpu) {
    metrics_load_library();
    CUPTI_PARAMETERS(Profiler_Initialize, start, .pPriv = NULL);
    CUPTI(gpu, cuptiProfilerInitialize, &start);
    check_support(gpu);
    CUDA(gpu, cuCtxGetCurrent(&profiler.context));
    CUPTI_PARAMETERS(Device_GetChipName, chip, .deviceIndex = (size_t)gpu->handle);
    CUPTI(gpu, cuptiDeviceGetChipName, &chip);
    /* The first call gives only the size. */
    static Arena arena;
    CUPTI_PARAMETERS(Profiler_GetCounterAvailability, available, .ctx = profiler.context);
    CUPTI(gpu, cuptiProfilerGetCounterAvailability, &available);
    available.pCounterAvailabilityImage = arena_new(&arena, available.counterAvailabilityImageSize, 1);
    CUPTI(gpu, cuptiProfilerGetCounterAvailability, &available);
    Error error;
    require(gpu, metrics_open(&profiler.metrics, chip.pChipName, available.pCounterAvailabilityImage, &error), &error);
}

/* A baseline must run the algorithms that were timed, which the finals' reply describes in the order of its calls. */
static void restore_algorithms(Candidate *candidate, const cJSON *libraries) {
    int position = 0;
    for (size_t i = 0; i < candidate->plan.step_count && candidate_stands(candidate); i++) {
        BoundStep *step = &candidate->runnable.steps[i];
        if (!step->call)
            continue;
        const char *timed = cJSON_GetStringValue(cJSON_GetArrayItem(libraries, position++));
        size_t count = timed ? library_algorithm_count(step->call) : 0;
        while (step->algorithm < count && !text_equal(library_describe(step->call, step->algorithm).text, timed))
            step->algorithm++;
        if (step->algorithm == count)
            candidate->trial =
                trial_failure(OUTCOME_REFUSED, "the library no longer offers the algorithm that was timed");
    }
}

/* Step by step, which the profiler sees on every driver. The range's bounds are not ordered with the stream. */
static void run_once(Candidate *candidate, Gpu *gpu) {
    CUDA(gpu, cuCtxSynchronize());
    gpu_enter(gpu, PHASE_CANDIDATE, candidate->entry);
    runnable_queue(&candidate->runnable);
    CUDA(gpu, cuCtxSynchronize());
    gpu_enter(gpu, PHASE_SUPPORT, 0);
}

static void set_stage(Candidate *candidate, Oracle *oracle) {
    Timer *timer = &profiler.timer;
    workspace_draw_inout(oracle->workspace, &oracle->drawings[0]);
    runnable_prepare(&candidate->runnable);
    if (timer->cache == CACHE_WARM) {
        run_once(candidate, timer->gpu);
        workspace_draw_inout(oracle->workspace, &oracle->drawings[0]);
    } else {
        timer_queue_flush(timer);
    }
    CUDA(timer->gpu, cuCtxSynchronize());
}

/* Returns whether it was the last. */
static bool run_pass(Candidate *candidate, Oracle *oracle, CUpti_RangeProfiler_Object *session) {
    Gpu *gpu = oracle->workspace->gpu;
    CUPTI_PARAMETERS(RangeProfiler_Start, start, .pRangeProfilerObject = session);
    CUPTI_PARAMETERS(RangeProfiler_PushRange, push, .pRangeProfilerObject = session, .pRangeName = "plan");
    CUPTI_PARAMETERS(RangeProfiler_PopRange, pop, .pRangeProfilerObject = session);
    CUPTI_PARAMETERS(RangeProfiler_Stop, stop, .pRangeProfilerObject = session);
    CUPTI(gpu, cuptiRangeProfilerStart, &start);
    set_stage(candidate, oracle);
    CUPTI(gpu, cuptiRangeProfilerPushRange, &push);
    run_once(candidate, gpu);
    CUPTI(gpu, cuptiRangeProfilerPopRange, &pop);
    CUPTI(gpu, cuptiRangeProfilerStop, &stop);
    return stop.isAllPassSubmitted;
}

/* Returns the memory that the counters are to be decoded into. */
static uint8_t *configure(Gpu *gpu, CUpti_RangeProfiler_Object *session, size_t *data_bytes) {
    Metrics *metrics = &profiler.metrics;
    CUPTI_PARAMETERS(RangeProfiler_GetCounterDataSize, size, .pRangeProfilerObject = session,
                     .pMetricNames = metrics->names, .numMetrics = metrics->count, .maxNumOfRanges = 1,
                     .maxNumRangeTreeNodes = 1);
    CUPTI(gpu, cuptiRangeProfilerGetCounterDataSize, &size);
    *data_bytes = size.counterDataSize;
    uint8_t *data = memory_new(*data_bytes, 1);
    CUPTI_PARAMETERS(RangeProfiler_CounterDataImage_Initialize, image, .pRangeProfilerObject = session,
                     .counterDataSize = *data_bytes, .pCounterData = data);
    CUPTI(gpu, cuptiRangeProfilerCounterDataImageInitialize, &image);
    CUPTI_PARAMETERS(RangeProfiler_SetConfig, config, .pRangeProfilerObject = session,
                     .configSize = metrics->schedule_bytes, .pConfig = metrics->schedule,
                     .counterDataImageSize = *data_bytes, .pCounterDataImage = data, .range = CUPTI_UserRange,
                     .replayMode = CUPTI_UserReplay, .maxRangesPerPass = 1, .numNestingLevels = 1, .minNestingLevel = 1,
                     .passIndex = 0, .targetNestingLevel = 1);
    CUPTI(gpu, cuptiRangeProfilerSetConfig, &config);
    return data;
}

static cJSON *collect(Candidate *candidate, Oracle *oracle) {
    Gpu *gpu = oracle->workspace->gpu;
    CUPTI_PARAMETERS(RangeProfiler_Enable, enable, .ctx = profiler.context);
    CUPTI(gpu, cuptiRangeProfilerEnable, &enable);
    CUpti_RangeProfiler_Object *session = enable.pRangeProfilerObject;
    size_t data_bytes = 0;
    uint8_t *data = configure(gpu, session, &data_bytes);
    for (size_t passes = 1; !run_pass(candidate, oracle, session); passes++)
        if (passes > 2 * profiler.metrics.pass_count)
            gpu_fail(gpu, STATUS_ENVIRONMENT, "CUPTI wants yet more passes after %zu", passes);
    CUPTI_PARAMETERS(RangeProfiler_DecodeData, decode, .pRangeProfilerObject = session);
    CUPTI(gpu, cuptiRangeProfilerDecodeData, &decode);
    CUPTI_PARAMETERS(RangeProfiler_GetCounterDataInfo, found, .pCounterDataImage = data,
                     .counterDataImageSize = data_bytes);
    CUPTI(gpu, cuptiRangeProfilerGetCounterDataInfo, &found);
    if (found.numTotalRanges != 1)
        gpu_fail(gpu, STATUS_ENVIRONMENT, "CUPTI recorded %zu ranges in place of one", found.numTotalRanges);
    Error error;
    cJSON *counters = metrics_evaluate(&profiler.metrics, data, data_bytes, &error);
    require(gpu, counters != NULL, &error);
    CUPTI_PARAMETERS(RangeProfiler_Disable, disable, .pRangeProfilerObject = session);
    CUPTI(gpu, cuptiRangeProfilerDisable, &disable);
    free(data);
    return counters;
}

cJSON *counters_profile(Oracle *oracle, CacheMode cache, const cJSON *request) {
    Gpu *gpu = oracle->workspace->gpu;
    if (!profiler.context)
        start_profiler(gpu);
    timer_start(&profiler.timer, gpu, TIMER_EVENTS, cache);
    const cJSON *build = json_get(request, "build");
    Entry *entry = entries_bind(oracle->workspace, build, 1);
    Candidate *candidate = &entry->candidate;
    restore_algorithms(candidate, json_get(build, "libraries"));
    workspace_draw(oracle->workspace, &oracle->drawings[0]);
    /* Kernels are loaded at their first launch, which is no part of their traffic. */
    if (candidate_stands(candidate))
        run_once(candidate, gpu);
    cJSON *reply = cJSON_CreateObject();
    if (candidate_note_refusal(candidate))
        json_set(reply, "counters", collect(candidate, oracle));
    if (!candidate_note_refusal(candidate)) {
        cJSON_DeleteItemFromObjectCaseSensitive(reply, "counters");
        trial_encode(&candidate->trial, reply);
    }
    entries_release(entry, 1);
    return reply;
}
