/* Makes a header that was exported with --name task callable from Python. It compiles as C and as CUDA. */
#include <cuda.h>
#include <math.h>
#include <time.h>

/* The calls that queue the plan's own work go through pointers, so that the launcher can be timed without them. */
static __typeof__(cuLaunchKernelEx) *volatile queue_kernel = cuLaunchKernelEx;
static __typeof__(cuMemsetD32Async) *volatile queue_fill = cuMemsetD32Async;
static __typeof__(cuMemcpyDtoDAsync) *volatile queue_copy = cuMemcpyDtoDAsync;

static CUresult skip_kernel(const CUlaunchConfig *config, CUfunction function, void **parameters, void **extra) {
    return CUDA_SUCCESS;
}

static CUresult skip_fill(CUdeviceptr to, unsigned value, size_t count, CUstream stream) {
    return CUDA_SUCCESS;
}

static CUresult skip_copy(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    return CUDA_SUCCESS;
}

static void set_queueing(int on) {
    queue_kernel = on ? cuLaunchKernelEx : skip_kernel;
    queue_fill = on ? cuMemsetD32Async : skip_fill;
    queue_copy = on ? cuMemcpyDtoDAsync : skip_copy;
}

#undef cuMemcpyDtoDAsync
#define cuLaunchKernelEx queue_kernel
#define cuMemsetD32Async queue_fill
#define cuMemcpyDtoDAsync queue_copy
#include "task.h"

#ifdef __cplusplus
extern "C" {
#endif

static task_handle *handle;

int shim_prepare(const task_shape *shape, int precision, size_t *bytes) {
    CUresult result = handle ? CUDA_SUCCESS : task_load(&handle);
    return result ? result : task_workspace_bytes(handle, shape, (task_precision)precision, bytes);
}

int shim_launch(const task_shape *shape, int precision, const task_tensors *tensors, void *workspace, size_t bytes,
                CUstream stream) {
    return task_launch(handle, shape, (task_precision)precision, tensors, workspace, bytes, stream);
}

/* All that a launch costs the host besides those calls, encoding tensor maps included. Launches alternate between
 * `tensors` and `others`, and the workspace moves to and fro by `shift` bytes. */
double shim_overhead_us(const task_shape *shape, int precision, const task_tensors *tensors, void *workspace,
                        size_t bytes, CUstream stream, const task_tensors *others, int shift) {
    enum { REPEATS = 2000 };
    struct timespec start, end;
    int failures = 0;
    set_queueing(0);
    clock_gettime(CLOCK_MONOTONIC, &start);
    for (int i = 0; i < REPEATS; i++)
        failures += shim_launch(shape, precision, i % 2 ? others : tensors,
                                (void *)((uintptr_t)workspace + i % 2 * shift), bytes, stream) != CUDA_SUCCESS;
    clock_gettime(CLOCK_MONOTONIC, &end);
    set_queueing(1);
    return failures ? INFINITY : ((end.tv_sec - start.tv_sec) * 1e6 + (end.tv_nsec - start.tv_nsec) / 1e3) / REPEATS;
}

#ifdef __cplusplus
}
#endif
