/* The calls of an exported header that take a shape. */
#ifndef LAUNCHER_LAUNCHING_H
#define LAUNCHER_LAUNCHING_H

#include "runtime/memo.h"

#define LAUNCHER_BEGIN(call, handle, shape, precision)                                                                 \
    launcher_begin(call, LAUNCHER_LOCAL(char, launcher_room_bytes(handle)), handle, shape, precision)

static inline CUresult launcher_prepared_bytes(const launcher_handle *handle, const launcher_shape *shape,
                                               launcher_precision precision, size_t *bytes) {
    launcher_call call;
    CUresult result = bytes ? LAUNCHER_BEGIN(&call, handle, shape, precision) : CUDA_ERROR_INVALID_VALUE;
    if (result == CUDA_SUCCESS)
        *bytes = launcher_bytes_of(&call, call.variant->prepared_bytes);
    return result;
}

static inline CUresult launcher_workspace_bytes(const launcher_handle *handle, const launcher_shape *shape,
                                                launcher_precision precision, size_t *bytes) {
    launcher_call call;
    CUresult result = bytes ? LAUNCHER_BEGIN(&call, handle, shape, precision) : CUDA_ERROR_INVALID_VALUE;
    if (result == CUDA_SUCCESS)
        *bytes = launcher_bytes_of(&call, call.variant->scratch_bytes) +
                 launcher_bytes_of(&call, call.variant->prepared_bytes);
    return result;
}

static inline const char *launcher_variant(const launcher_handle *handle, const launcher_shape *shape,
                                           launcher_precision precision) {
    launcher_call call;
    CUresult result = LAUNCHER_BEGIN(&call, handle, shape, precision);
    return result == CUDA_SUCCESS ? handle->tables->variant_labels[call.variant - handle->tables->variants] : NULL;
}

static inline CUresult launcher_prepare(launcher_handle *handle, const launcher_shape *shape,
                                        launcher_precision precision, const launcher_tensors *tensors, void *memory,
                                        size_t bytes, CUstream stream, launcher_prepared *prepared) {
    launcher_call call;
    CUresult result = LAUNCHER_BEGIN(&call, handle, shape, precision);
    if (result != CUDA_SUCCESS)
        return result;
    if (!tensors || !prepared || bytes < launcher_bytes_of(&call, call.variant->prepared_bytes))
        return CUDA_ERROR_INVALID_VALUE;
    result = launcher_take_bases(&call, tensors, 0, (uintptr_t)memory, 1);
    if (result == CUDA_SUCCESS)
        result = launcher_queue_steps(&call, 0, call.variant->once_count, stream);
    prepared->memory = memory;
    prepared->key = result == CUDA_SUCCESS ? launcher_key_of_prepared(handle->tables, call.variant, call.values) : 0;
    return result;
}

/* With `prepared` NULL, the steps that prepare run too, at the end of the workspace. */
static inline CUresult launcher_start(launcher_handle *handle, const launcher_shape *shape,
                                      launcher_precision precision, const launcher_tensors *tensors,
                                      const launcher_prepared *prepared, void *workspace, size_t workspace_bytes,
                                      CUstream stream) {
    launcher_call call;
    CUresult result = LAUNCHER_BEGIN(&call, handle, shape, precision);
    if (result != CUDA_SUCCESS)
        return result;
    const launcher_variant_row *variant = call.variant;
    if (prepared && variant->once_count &&
        prepared->key != launcher_key_of_prepared(handle->tables, variant, call.values))
        return CUDA_ERROR_ILLEGAL_STATE;
    size_t scratch_bytes = launcher_bytes_of(&call, variant->scratch_bytes);
    uint64_t memory = prepared ? (uintptr_t)prepared->memory : (uintptr_t)workspace + scratch_bytes;
    if (!tensors ||
        workspace_bytes < scratch_bytes + (prepared ? 0 : launcher_bytes_of(&call, variant->prepared_bytes)))
        return CUDA_ERROR_INVALID_VALUE;
    launcher_memo *memo = __atomic_exchange_n(&handle->memo.busy, 1, __ATOMIC_ACQUIRE) ? NULL : &handle->memo;
    result = memo ? launcher_recall(memo, &call, shape, tensors, (uintptr_t)workspace, memory)
                  : launcher_take_bases(&call, tensors, (uintptr_t)workspace, memory, 0);
    call.memo = memo;
    if (result == CUDA_SUCCESS)
        result = launcher_queue(&call, prepared ? variant->once_count : 0, &handle->turns, stream);
    if (memo)
        __atomic_store_n(&memo->busy, 0, __ATOMIC_RELEASE);
    return result;
}

static inline CUresult launcher_launch(launcher_handle *handle, const launcher_shape *shape,
                                       launcher_precision precision, const launcher_tensors *tensors, void *workspace,
                                       size_t workspace_bytes, CUstream stream) {
    return launcher_start(handle, shape, precision, tensors, NULL, workspace, workspace_bytes, stream);
}

static inline CUresult launcher_launch_prepared(launcher_handle *handle, const launcher_shape *shape,
                                                launcher_precision precision, const launcher_tensors *tensors,
                                                const launcher_prepared *prepared, void *workspace,
                                                size_t workspace_bytes, CUstream stream) {
    return prepared ? launcher_start(handle, shape, precision, tensors, prepared, workspace, workspace_bytes, stream)
                    : CUDA_ERROR_INVALID_VALUE;
}

#endif
