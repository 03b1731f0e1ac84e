/* Takes timing samples of a graph. How many to take is decided elsewhere. */
#ifndef TUNEFORK_GPU_WORKER_TIMER_H
#define TUNEFORK_GPU_WORKER_TIMER_H

#include "gpu/worker/workspace.h"

typedef struct {
    Gpu *gpu;
    TimerKind kind;
    CacheMode cache;
    CUdeviceptr flush_buffer;
    int64_t flush_bytes;
    CUevent events[2];
    double last_used_s;
} Timer;

typedef struct {
    CUgraphExec graph;
    size_t launch_count; /* kernels that it is known to hold */
    size_t entry;        /* whose fault a fault is */
    Workspace *workspace;
    const Drawing *drawing; /* inout tensors are restored to it before each sample, outside the span */
    double *steps_ns;       /* NULL, or for activity_steps on the first sample; only CUPTI fills it */
    size_t step_count;
} Timed;

/* May be called again for other settings. A zeroed Timer has not been started. */
void timer_start(Timer *timer, Gpu *gpu, TimerKind kind, CacheMode cache);
/* Pauses or resumes CUPTI's records, once the GPU is idle. */
void timer_set_tracing(const Timer *timer, bool on);
void timer_queue_flush(Timer *timer);
void timer_sample(Timer *timer, const Timed *timed, double *spans_ns, size_t count);
void timer_run_untimed(Timer *timer, const Timed *timed, size_t count);

#endif
