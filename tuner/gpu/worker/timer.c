#include "gpu/worker/timer.h"

#include <cupti.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/clock.h"
#include "gpu/activity.h"

/* L2 does not evict strictly by age, and on some GPUs holds two copies; five times its size leaves nothing. */
enum { FLUSH_FACTOR = 5 };
/* About 50 us: several times what the host needs to queue a graph. */
enum { OPENING_CYCLES = 100000 };
/* An idle GPU drops its clocks, and takes milliseconds of work to raise them again. */
static const double IDLE_S = 1, WAKING_S = 0.03;
enum { RECORD_BUFFER_BYTES = 1 << 18, ATTEMPTS = 3 };

#if CUPTI_API_VERSION >= 130000
typedef CUpti_ActivityKernel10 KernelRecord;
#else
typedef CUpti_ActivityKernel9 KernelRecord;
#endif

/* CUPTI calls back without a context, and from a thread of its own. */
static struct {
    pthread_mutex_t lock;
    Activity *records;
    size_t count, capacity, dropped;
    bool enabled;
} collected = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void CUPTIAPI provide_buffer(uint8_t **buffer, size_t *bytes, size_t *most_records) {
    *buffer = memory_new(RECORD_BUFFER_BYTES, 1);
    *bytes = RECORD_BUFFER_BYTES;
    *most_records = 0;
}

static Activity activity_of(const CUpti_Activity *record) {
    if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET)
        return (Activity){ACTIVITY_WORK, ((const CUpti_ActivityMemset4 *)record)->start,
                          ((const CUpti_ActivityMemset4 *)record)->end};
    if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY)
        return (Activity){ACTIVITY_WORK, ((const CUpti_ActivityMemcpy6 *)record)->start,
                          ((const CUpti_ActivityMemcpy6 *)record)->end};
    const KernelRecord *kernel = (const KernelRecord *)record;
    const char *name = kernel->name ? kernel->name : "";
    ActivityKind kind = text_equal(name, support_kernel_names[SUPPORT_OPEN_SAMPLE])    ? ACTIVITY_OPENS_SAMPLE
                        : text_equal(name, support_kernel_names[SUPPORT_CLOSE_SAMPLE]) ? ACTIVITY_CLOSES_SAMPLE
                                                                                       : ACTIVITY_WORK;
    return (Activity){kind, kernel->start, kernel->end};
}

static const CUpti_ActivityKind recorded_kinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMSET,
                                                    CUPTI_ACTIVITY_KIND_MEMCPY};

static void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes, size_t used_bytes) {
    (void)bytes;
    size_t dropped = 0;
    cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
    pthread_mutex_lock(&collected.lock);
    collected.dropped += dropped;
    for (CUpti_Activity *record = NULL; cuptiActivityGetNextRecord(buffer, used_bytes, &record) == CUPTI_SUCCESS;)
        for (size_t i = 0; i < COUNT_OF(recorded_kinds); i++)
            if (record->kind == recorded_kinds[i])
                ARRAY_PUSH(collected.records, collected.count, collected.capacity, activity_of(record));
    pthread_mutex_unlock(&collected.lock);
    free(buffer);
}

static void check_cupti(Gpu *gpu, CUptiResult result) {
    const char *name = "an unknown error";
    if (result == CUPTI_SUCCESS)
        return;
    cuptiGetResultString(result, &name);
    gpu_fail(gpu, STATUS_ENVIRONMENT,
             "CUPTI is unavailable (%s); is a profiler attached? --timer events works without it, less exactly", name);
}

void timer_start(Timer *timer, Gpu *gpu, TimerKind kind, CacheMode cache) {
    timer->kind = kind;
    timer->cache = cache;
    if (!timer->gpu) {
        timer->gpu = gpu;
        timer->flush_bytes = FLUSH_FACTOR * gpu->device.l2_bytes;
        timer->flush_buffer = gpu_allocate(gpu, timer->flush_bytes, "the buffer that flushes L2");
        CUDA(gpu, cuMemsetD8Async(timer->flush_buffer, 0, (size_t)timer->flush_bytes, gpu->stream));
        for (size_t i = 0; i < COUNT_OF(timer->events); i++)
            CUDA(gpu, cuEventCreate(&timer->events[i], CU_EVENT_DEFAULT));
    }
    if (kind == TIMER_CUPTI && !collected.enabled) {
        /* This is the host's work, and long. */
        gpu_yield(gpu);
        check_cupti(gpu, cuptiActivityRegisterCallbacks(provide_buffer, take_buffer));
        for (size_t i = 0; i < COUNT_OF(recorded_kinds); i++)
            check_cupti(gpu, cuptiActivityEnable(recorded_kinds[i]));
        collected.enabled = true;
        gpu_claim(gpu, false);
    }
}

void timer_set_tracing(const Timer *timer, bool on) {
    gpu_wait(timer->gpu);
    for (size_t i = 0; timer->kind == TIMER_CUPTI && i < COUNT_OF(recorded_kinds); i++)
        if ((on ? cuptiActivityEnable(recorded_kinds[i]) : cuptiActivityDisable(recorded_kinds[i])) != CUPTI_SUCCESS)
            gpu_fail(timer->gpu, STATUS_ENVIRONMENT, "CUPTI's tracing cannot be %s; --timer events works without it",
                     on ? "resumed" : "paused");
}

void timer_queue_flush(Timer *timer) {
    int64_t count = timer->flush_bytes / 16;
    gpu_launch(timer->gpu, SUPPORT_FLUSH, count, (void *[]){&timer->flush_buffer, &count});
}

static void wake(Timer *timer) {
    double start_s = clock_now_s();
    while (start_s - timer->last_used_s > IDLE_S && clock_now_s() - start_s < WAKING_S) {
        timer_queue_flush(timer);
        gpu_wait(timer->gpu);
    }
}

static void queue_sample(Timer *timer, const Timed *timed) {
    Gpu *gpu = timer->gpu;
    long long cycles = OPENING_CYCLES;
    workspace_draw_inout(timed->workspace, timed->drawing);
    if (timer->cache == CACHE_COLD)
        timer_queue_flush(timer);
    gpu_launch(gpu, SUPPORT_OPEN_SAMPLE, 0, (void *[]){&cycles});
    if (timer->kind == TIMER_EVENTS)
        CUDA(gpu, cuEventRecord(timer->events[0], gpu->stream));
    CUDA(gpu, cuGraphLaunch(timed->graph, gpu->stream));
    if (timer->kind == TIMER_EVENTS)
        CUDA(gpu, cuEventRecord(timer->events[1], gpu->stream));
    gpu_launch(gpu, SUPPORT_CLOSE_SAMPLE, 0, NULL);
}

static bool collect_spans(Gpu *gpu, const Timed *timed, double *spans_ns, size_t count) {
    check_cupti(gpu, cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    pthread_mutex_lock(&collected.lock);
    bool whole =
        !collected.dropped && activity_spans(collected.records, collected.count, timed->launch_count, spans_ns, count);
    if (whole && timed->steps_ns)
        activity_steps(collected.records, collected.count, timed->steps_ns, timed->step_count);
    collected.count = collected.dropped = 0;
    pthread_mutex_unlock(&collected.lock);
    return whole;
}

static void queue_untimed(Timer *timer, const Timed *timed) {
    workspace_draw_inout(timed->workspace, timed->drawing);
    CUDA(timer->gpu, cuGraphLaunch(timed->graph, timer->gpu->stream));
}

void timer_run_untimed(Timer *timer, const Timed *timed, size_t count) {
    gpu_enter(timer->gpu, PHASE_CANDIDATE, timed->entry);
    for (size_t i = 0; i < count; i++)
        queue_untimed(timer, timed);
    gpu_wait(timer->gpu);
    gpu_enter(timer->gpu, PHASE_SUPPORT, 0);
}

static bool try_sampling(Timer *timer, const Timed *timed, double *spans_ns, size_t count) {
    Gpu *gpu = timer->gpu;
    gpu_enter(gpu, PHASE_CANDIDATE, timed->entry);
    /* Another plan may have run since this one did. */
    if (timer->cache == CACHE_WARM)
        queue_untimed(timer, timed);
    for (size_t i = 0; i < count; i++) {
        queue_sample(timer, timed);
        if (timer->kind == TIMER_EVENTS) {
            float span_ms = 0;
            gpu_wait(gpu);
            CUDA(gpu, cuEventElapsedTime(&span_ms, timer->events[0], timer->events[1]));
            spans_ns[i] = 1e6 * span_ms;
        }
    }
    gpu_wait(gpu);
    gpu_enter(gpu, PHASE_SUPPORT, 0);
    return timer->kind == TIMER_EVENTS || collect_spans(gpu, timed, spans_ns, count);
}

void timer_sample(Timer *timer, const Timed *timed, double *spans_ns, size_t count) {
    CHORE(timer->gpu, CHORE_SAMPLING);
    wake(timer);
    for (int attempt = 1; !try_sampling(timer, timed, spans_ns, count); attempt++)
        if (attempt == ATTEMPTS)
            gpu_fail(timer->gpu, STATUS_ENVIRONMENT,
                     "CUPTI dropped records %d times running; --timer events works without it, less exactly", ATTEMPTS);
    timer->last_used_s = clock_now_s();
}
