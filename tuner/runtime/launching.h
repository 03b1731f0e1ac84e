/* The calls of an exported header that take a shape. */
#ifndef LAUNCHER_LAUNCHING_H
#define LAUNCHER_LAUNCHING_H

#include "runtime/preparing.h"

#define LAUNCHER_BEGIN(call, handle, shape, precision)                                                                 \
    launcher_begin(call, LAUNCHER_LOCAL(char, launcher_room_bytes(handle)), handle, shape, precision)

static inline size_t launcher_bytes_of(const launcher_call *call, launcher_number bytes) {
    return (size_t)launcher_value(call->values, bytes);
}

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

/* Whether all that are needed are there and aligned. */
static inline int launcher_take_bases(const launcher_call *call, const launcher_tensors *tensors, uint64_t workspace,
                                      uint64_t prepared, int only_prepares) {
    const launcher_tables *tables = call->handle->tables;
    const int64_t last = LAUNCHER_BASE_TENSORS + tables->tensor_count;
    if (!tensors)
        return 0;
    call->bases[LAUNCHER_BASE_WORKSPACE] = workspace;
    memcpy(call->bases + LAUNCHER_BASE_TENSORS, tensors, 8 * (size_t)tables->tensor_count);
    call->bases[last] = prepared;
    for (int64_t base = LAUNCHER_BASE_WORKSPACE; base <= last; base++) {
        if (call->bases[base] && call->bases[base] % 256 == 0)
            continue;
        launcher_number bytes = base == last                     ? call->variant->prepared_bytes
                                : base < LAUNCHER_BASE_TENSORS ? call->variant->scratch_bytes
                                                                  : 1;
        if (only_prepares ? launcher_prepares_with(tables, call->variant, base) : launcher_bytes_of(call, bytes) > 0)
            return 0;
    }
    return 1;
}

static inline CUresult launcher_prepare(launcher_handle *handle, const launcher_shape *shape,
                                        launcher_precision precision, const launcher_tensors *tensors, void *memory,
                                        size_t bytes, CUstream stream, launcher_prepared *prepared) {
    launcher_call call;
    CUresult result = LAUNCHER_BEGIN(&call, handle, shape, precision);
    if (result != CUDA_SUCCESS)
        return result;
    if (!prepared || bytes < launcher_bytes_of(&call, call.variant->prepared_bytes))
        return CUDA_ERROR_INVALID_VALUE;
    result = launcher_take_bases(&call, tensors, 0, (uintptr_t)memory, 1)
                 ? launcher_queue_steps(&call, 0, call.variant->once_count, stream)
                 : CUDA_ERROR_INVALID_VALUE;
    prepared->memory = memory;
    prepared->key = result == CUDA_SUCCESS ? launcher_key_of_prepared(handle->tables, call.variant, call.values) : 0;
    return result;
}

/* With the handle's tensor maps, unless another thread has them. */
static inline CUresult launcher_queue_with_maps(launcher_call *call, launcher_handle *handle,
                                                const launcher_shape *shape, int64_t first, CUstream stream) {
    const size_t shape_bytes = 8 * (size_t)handle->tables->dimension_count;
    if (__atomic_exchange_n(&handle->maps_are_busy, 1, __ATOMIC_ACQUIRE))
        return launcher_queue(call, first, &handle->turns, stream);
    if (memcmp(handle->maps_shape, shape, shape_bytes) != 0) {
        memcpy(handle->maps_shape, shape, shape_bytes);
        for (int64_t i = 0; i < handle->tables->map_count; i++)
            handle->maps[i].address = 0;
    }
    call->kept_maps = handle->maps;
    CUresult result = launcher_queue(call, first, &handle->turns, stream);
    __atomic_store_n(&handle->maps_are_busy, 0, __ATOMIC_RELEASE);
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
    if (workspace_bytes < scratch_bytes + (prepared ? 0 : launcher_bytes_of(&call, variant->prepared_bytes)) ||
        !launcher_take_bases(&call, tensors, (uintptr_t)workspace, memory, 0))
        return CUDA_ERROR_INVALID_VALUE;
    return launcher_queue_with_maps(&call, handle, shape, prepared ? variant->once_count : 0, stream);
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
