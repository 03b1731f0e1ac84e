/* The worker's one device, context and stream, and its line to `tune`.
 *
 * A worker is disposable, so trouble that it cannot turn into a trial ends it on the spot, with a last message that
 * says whose fault it was. That is why most functions in this folder cannot fail. */
#ifndef TUNEFORK_GPU_WORKER_GPU_H
#define TUNEFORK_GPU_WORKER_GPU_H

#include <cuda.h>

#include "base/child.h"
#include "gpu/protocol.h"
#include "gpu/support.cuh"
#include "gpu/support_plan.h"
#include "gpu/worker/chores.h"
#include "gpu/worker/sharing.h"
#include "model/device.h"
#include "references/library.h"

typedef struct {
    Channel channel;
    bool bare;
    Phase phase;
    size_t entry;      /* of the request, in PHASE_CANDIDATE */
    const char *set;   /* the input set in use, where a reference that fails on it need not end the run; else NULL */
    double patience_s; /* how long a reference may take on that set, beyond what any kernel may */
    CUdevice handle;
    Device device;
    int device_count;
    bool is_exclusive; /* only one process at a time can use it */
    char bus_id[32];
    CUstream stream;
    Library *library;
    bool has_used_library;
    CUfunction support[SUPPORT_KERNEL_COUNT];
    CUdeviceptr findings;
    CUdeviceptr rounding; /* a SupportRounding, for references */
    Sharing sharing;
    /* Frees what is only kept to save time, when memory runs out. */
    void (*shed)(void *context);
    void *shed_context;
    size_t foreign_runs; /* rises before any kernel runs that is not the tuner's own, and so may write anywhere */
    CUdeviceptr batch;   /* room for `batch_capacity` findings */
    size_t batch_capacity;
    double stress_owed_s; /* what searches have spent on stress sets, less what their trials have earned */
    int64_t peak_bytes;   /* the most of the device's memory that was seen in use */
    Chores chores;
} Gpu;

/* The first is enough for a greeting. The second makes the context, which takes about as long as a compile. */
void gpu_find(Gpu *gpu, int index);
void gpu_open(Gpu *gpu);
/* Does nothing after the first time. */
void gpu_load_support(Gpu *gpu, const cJSON *paths);

_Noreturn void gpu_fail(Gpu *gpu, Status status, const char *format, ...) PRINTF_LIKE(3);
/* Ends the worker unless the call succeeded. In PHASE_CANDIDATE that entry is blamed, unless the device is at fault. */
void gpu_check(Gpu *gpu, CUresult result, const char *action);
#define CUDA(gpu, call) gpu_check(gpu, call, #call)
Label gpu_error_text(CUresult result);

/* Tells `tune` what is about to run, and restarts its deadline. */
void gpu_enter(Gpu *gpu, Phase phase, size_t entry);
void gpu_wait(Gpu *gpu);
/* Other runs on this GPU wait between these two, so that none times over another. Sanitizers, which mostly wait, may
 * share. */
void gpu_claim(Gpu *gpu, bool is_shared);
void gpu_yield(Gpu *gpu);
/* For a worker that holds no problem: waits until so much memory is free, or no other run holds a problem either. */
void gpu_await_memory(Gpu *gpu, double bytes);
/* After a failure that may be for want of memory. If other runs hold some, the worker ends, to be started again. */
void gpu_give_way_if_crowded(Gpu *gpu);

/* `purpose` is named if the device's memory is too small. */
CUdeviceptr gpu_allocate(Gpu *gpu, int64_t bytes, const char *purpose);
/* Also raises `peak_bytes`. */
int64_t gpu_free_bytes(Gpu *gpu);

/* Queues a support kernel on a grid fit for `items`. */
void gpu_launch(Gpu *gpu, SupportKernel kernel, int64_t items, void **arguments);
/* As gpu_launch for a kernel whose last argument is `&gpu->findings`, and waits for what it finds. */
SupportFindings gpu_inspect(Gpu *gpu, SupportKernel kernel, int64_t items, void **arguments);
/* Waits for tunefork_summarise. */
SupportFindings gpu_summarise(Gpu *gpu, SupportArray array, CUdeviceptr copy, bool infinity_is_meant);
/* Many inspections with one wait: clears `count` findings, for kernels to be launched on, and returns the address of
 * the first. gpu_read_batch waits for them, and the caller frees what it returns. */
CUdeviceptr gpu_clear_batch(Gpu *gpu, size_t count);
SupportFindings *gpu_read_batch(Gpu *gpu, size_t count);

#endif
