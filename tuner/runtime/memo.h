/* A launch's addresses: their checks, and what the handle remembers of them. */
#ifndef LAUNCHER_MEMO_H
#define LAUNCHER_MEMO_H

#include "runtime/preparing.h"

static inline size_t launcher_bytes_of(const launcher_call *call, launcher_number bytes) {
    return (size_t)launcher_value(call->values, bytes);
}

/* A base that is needed must be there, and aligned. */
static inline int launcher_is_valid(const launcher_call *call, int64_t base, uint64_t address, int only_prepares) {
    const launcher_tables *tables = call->handle->tables;
    if (address && address % 256 == 0)
        return 1;
    if (only_prepares)
        return !launcher_prepares_with(tables, call->variant, base);
    return base == LAUNCHER_BASE_WORKSPACE
               ? !launcher_bytes_of(call, call->variant->scratch_bytes)
               : base == launcher_base_count(tables) - 1 && !launcher_bytes_of(call, call->variant->prepared_bytes);
}

static inline CUresult launcher_take_bases(const launcher_call *call, const launcher_tensors *tensors,
                                           uint64_t workspace, uint64_t prepared, int only_prepares) {
    const int64_t count = launcher_base_count(call->handle->tables);
    call->bases[LAUNCHER_BASE_WORKSPACE] = workspace;
    memcpy(call->bases + LAUNCHER_BASE_TENSORS, tensors,
           (size_t)call->handle->tables->tensor_count * sizeof *call->bases);
    call->bases[count - 1] = prepared;
    for (int64_t base = LAUNCHER_BASE_WORKSPACE; base < count; base++)
        if (!launcher_is_valid(call, base, call->bases[base], only_prepares))
            return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

static inline CUresult launcher_fill_memo(launcher_memo *memo, launcher_call call, const launcher_tensors *tensors,
                                          uint64_t workspace, uint64_t prepared) {
    const launcher_tables *tables = call.handle->tables;
    call.bases = memo->bases;
    call.maps = memo->maps;
    CUresult result = launcher_take_bases(&call, tensors, workspace, prepared, 0);
    memset(memo->first_use, -1, (size_t)launcher_base_count(tables) * sizeof *memo->first_use);
    for (int64_t i = 0; i < call.variant->step_count && result == CUDA_SUCCESS; i++) {
        const launcher_step_row *step = &call.steps[i];
        call.words = memo->words + step->first_argument;
        call.parameters = memo->parameters + step->first_argument;
        result = launcher_gather(&call, step);
        launcher_configure(&call, step, &memo->settings[i]);
        for (int64_t use = step->first_argument; use < step->first_argument + step->argument_count; use++) {
            memo->next_use[use] = memo->first_use[tables->arguments[use].base];
            memo->first_use[tables->arguments[use].base] = use;
            call.maps += tables->arguments[use].map >= 0;
        }
    }
    return result;
}

static inline CUresult launcher_move_base(launcher_memo *memo, const launcher_call *call, int64_t base,
                                          uint64_t address) {
    uint64_t distance = address - memo->bases[base];
    if (!distance)
        return CUDA_SUCCESS;
    memo->bases[base] = address;
    CUresult result = launcher_is_valid(call, base, address, 0) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
    for (int64_t use = memo->first_use[base]; use >= 0 && result == CUDA_SUCCESS; use = memo->next_use[use]) {
        const launcher_argument_row *argument = &call->handle->tables->arguments[use];
        memo->words[use] += distance;
        if (argument->map >= 0)
            result = launcher_encode_map(call, argument, &memo->words[use], memo->parameters[use]);
    }
    return result;
}

/* A network has hundreds of weights that stay where they are, so addresses are compared a run at a time. */
static inline CUresult launcher_update_memo(launcher_memo *memo, const launcher_call *call,
                                            const launcher_tensors *tensors, uint64_t workspace, uint64_t prepared) {
    enum { RUN = 32 };
    const int64_t total = call->handle->tables->tensor_count;
    CUresult result = launcher_move_base(memo, call, LAUNCHER_BASE_WORKSPACE, workspace);
    if (result == CUDA_SUCCESS)
        result = launcher_move_base(memo, call, LAUNCHER_BASE_TENSORS + total, prepared);
    for (int64_t first = 0; first < total; first += RUN) {
        uint64_t addresses[RUN];
        const char *run = (const char *)tensors + (size_t)first * sizeof *addresses;
        int64_t count = total - first < RUN ? total - first : (int64_t)RUN;
        size_t bytes = (size_t)count * sizeof *addresses;
        if (memcmp(memo->bases + LAUNCHER_BASE_TENSORS + first, run, bytes) == 0)
            continue;
        memcpy(addresses, run, bytes);
        for (int64_t i = 0; i < count && result == CUDA_SUCCESS; i++)
            result = launcher_move_base(memo, call, LAUNCHER_BASE_TENSORS + first + i, addresses[i]);
    }
    return result;
}

static inline CUresult launcher_recall(launcher_memo *memo, const launcher_call *call, const launcher_shape *shape,
                                       const launcher_tensors *tensors, uint64_t workspace, uint64_t prepared) {
    const size_t shape_bytes = (size_t)call->handle->tables->dimension_count * sizeof *memo->shape;
    CUresult result = memo->variant == call->variant && memcmp(memo->shape, shape, shape_bytes) == 0
                          ? launcher_update_memo(memo, call, tensors, workspace, prepared)
                          : launcher_fill_memo(memo, *call, tensors, workspace, prepared);
    memo->variant = result == CUDA_SUCCESS ? call->variant : NULL;
    memcpy(memo->shape, shape, shape_bytes);
    return result;
}

#endif
