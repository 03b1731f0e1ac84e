/* A call is a variant at one shape and one set of addresses. This queues its steps. */
#ifndef LAUNCHER_STEPS_H
#define LAUNCHER_STEPS_H

#include "runtime/loading.h"

typedef struct {
    const launcher_handle *handle;
    const launcher_variant_row *variant;
    const launcher_step_row *steps;
    int64_t *values;
    uint64_t *bases;
    const launcher_memo *memo; /* that has every step ready; or NULL */
    /* The arguments of the step at hand. */
    uint64_t *words;
    void **parameters;
    CUtensorMap *maps;
} launcher_call;

/* As launcher_lay_out. */
static inline uintptr_t launcher_lay_out_call(launcher_call *call, const launcher_tables *tables, uintptr_t rest) {
    call->values = LAUNCHER_CARVE(&rest, int64_t, tables->most_nodes);
    call->bases = LAUNCHER_CARVE(&rest, uint64_t, launcher_base_count(tables));
    call->words = LAUNCHER_CARVE(&rest, uint64_t, tables->most_arguments);
    call->parameters = LAUNCHER_CARVE(&rest, void *, tables->most_arguments);
    call->maps = launcher_carve_maps(&rest, tables->most_maps);
    return rest;
}

/* What launcher_begin needs. */
static inline size_t launcher_room_bytes(const launcher_handle *handle) {
    launcher_call measured;
    return handle ? launcher_lay_out_call(&measured, handle->tables, 0) : 1;
}

/* Chooses the variant. The bases are then the caller's to set. */
static inline CUresult launcher_begin(launcher_call *call, void *room, const launcher_handle *handle,
                                      const launcher_shape *shape, launcher_precision precision) {
    if (!handle || !shape || (unsigned)precision >= (unsigned)handle->tables->precision_count)
        return CUDA_ERROR_INVALID_VALUE;
    const launcher_tables *tables = handle->tables;
    launcher_lay_out_call(call, tables, (uintptr_t)room);
    call->bases[0] = 0;
    call->handle = handle;
    call->memo = NULL;
    call->variant = launcher_choose(tables, handle->gpu, handle->sm_count, shape, 1 << precision, call->values);
    if (!call->variant)
        return CUDA_ERROR_NOT_SUPPORTED;
    call->steps = tables->steps + call->variant->first_step;
    return CUDA_SUCCESS;
}

/* `word` is the argument's own, and holds the address. */
static inline CUresult launcher_encode_map(const launcher_call *call, const launcher_argument_row *argument,
                                           uint64_t *word, void *map) {
    const launcher_map_row *form = &call->handle->tables->maps[argument->map];
    cuuint64_t dims[5], strides[5];
    cuuint32_t box[5], element_strides[5];
    for (int i = 0; i < 5; i++) {
        dims[i] = (cuuint64_t)launcher_value(call->values, form->dims[i]);
        strides[i] = (cuuint64_t)launcher_value(call->values, form->strides[i]);
        box[i] = (cuuint32_t)launcher_value(call->values, form->box[i]);
        element_strides[i] = (cuuint32_t)launcher_value(call->values, form->element_strides[i]);
    }
    CUresult result = cuTensorMapEncodeTiled(
        (CUtensorMap *)map, (CUtensorMapDataType)form->type, (cuuint32_t)form->rank, (void *)(uintptr_t)*word, dims,
        strides, box, element_strides, CU_TENSOR_MAP_INTERLEAVE_NONE, (CUtensorMapSwizzle)form->swizzle,
        (CUtensorMapL2promotion)form->promotion, (CUtensorMapFloatOOBfill)form->fill);
    if (argument->low)
        memcpy((char *)word - argument->low, map, sizeof(CUtensorMap));
    return result;
}

/* Fills the call's words and parameters. */
static inline CUresult launcher_gather(const launcher_call *call, const launcher_step_row *step) {
    const launcher_argument_row *argument = call->handle->tables->arguments + step->first_argument;
    CUtensorMap *map = call->maps;
    CUresult result = CUDA_SUCCESS;
    for (int64_t i = 0; i < step->argument_count && result == CUDA_SUCCESS; i++, argument++) {
        int64_t number = launcher_value(call->values, argument->number);
        uint64_t bits = argument->map >= 0 ? 0 : (uint64_t)argument->low + ((uint64_t)argument->high << 32);
        call->words[i] = call->bases[argument->base] + (uint64_t)number + bits;
        call->parameters[i] = &call->words[i];      /* little-endian: a narrower scalar is the start of its word */
        if (argument->map == LAUNCHER_ROW_STRUCT) { /* its words follow the parameters' */
            call->parameters[i] = &call->words[number];
        } else if (argument->map == LAUNCHER_ROW_MEMBER) { /* it depends on the shape, and has a place and a width */
            memcpy((char *)call->words + argument->low, &number, (size_t)argument->high);
        } else if (argument->map >= 0) {
            result = launcher_encode_map(call, argument, &call->words[i], map);
            call->parameters[i] = map++;
        }
    }
    return result;
}

static inline void launcher_configure(const launcher_call *call, const launcher_step_row *step,
                                      launcher_setting *setting) {
    CUlaunchAttribute *attributes = setting->attributes, *next = attributes;
    unsigned it[10];
    for (int i = 0; i < 10; i++)
        it[i] = (unsigned)launcher_value(call->values, step->extents[i]);
    if (it[6] * it[7] * it[8] > 1) {
        next->id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
        next->value.clusterDim.x = it[6];
        next->value.clusterDim.y = it[7];
        (next++)->value.clusterDim.z = it[8];
    }
    if (step->dependent) {
        next->id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        (next++)->value.programmaticStreamSerializationAllowed = 1;
    }
    if (step->cooperative) {
        next->id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
        (next++)->value.cooperative = 1;
    }
    unsigned count = (unsigned)(next - attributes);
    CUlaunchConfig config = {it[0], it[1], it[2], it[3], it[4], it[5], it[9], NULL, attributes, count};
    setting->config = config;
}

static inline CUresult launcher_queue_fill(size_t bytes, CUdeviceptr to, uint64_t bits, uint64_t width,
                                           CUstream stream) {
    unsigned low = (unsigned)bits, high = (unsigned)(bits >> 32);
    if (width < 4)
        return width == 1 ? cuMemsetD8Async(to, (unsigned char)low, bytes, stream)
                          : cuMemsetD16Async(to, (unsigned short)low, bytes / 2, stream);
    if (width == 4 || low == high)
        return cuMemsetD32Async(to, low, bytes / 4, stream);
    /* The driver has no 64-bit fill, so the halves are written as two columns. */
    CUresult result = cuMemsetD2D32Async(to, 8, low, 1, bytes / 8, stream);
    return result == CUDA_SUCCESS ? cuMemsetD2D32Async(to + 4, 8, high, 1, bytes / 8, stream) : result;
}

static inline CUresult launcher_submit(const launcher_call *call, const launcher_step_row *step, const uint64_t *words,
                                       void **parameters, CUlaunchConfig *config, CUstream stream) {
    const launcher_symbol *symbol = &call->handle->symbols[step->symbol];
    config->hStream = stream;
    switch (step->kind) {
    case LAUNCHER_STEP_LAUNCH:
        return cuLaunchKernelEx(config, symbol->function, parameters, NULL);
    case LAUNCHER_STEP_FILL:
        return launcher_queue_fill(words[0], words[1], words[2], words[3], stream);
    case LAUNCHER_STEP_COPY:
        return cuMemcpyDtoDAsync(words[2], words[1], words[0], stream);
    default:
        return words[0] > symbol->constant_bytes ? CUDA_ERROR_NOT_SUPPORTED
                                                 : cuMemcpyDtoDAsync(symbol->constant, words[1], words[0], stream);
    }
}

static inline CUresult launcher_queue_step(const launcher_call *call, const launcher_step_row *step, CUstream stream) {
    launcher_setting setting;
    CUresult result = launcher_gather(call, step);
    launcher_configure(call, step, &setting);
    return result == CUDA_SUCCESS ? launcher_submit(call, step, call->words, call->parameters, &setting.config, stream)
                                  : result;
}

/* The variant's steps from `first` up to `end`. */
static inline CUresult launcher_queue_steps(const launcher_call *call, int64_t first, int64_t end, CUstream stream) {
    CUresult result = CUDA_SUCCESS;
    const launcher_memo *memo = call->memo;
    for (int64_t i = first; i < end && result == CUDA_SUCCESS; i++) {
        const launcher_step_row *step = &call->steps[i];
        result = memo ? launcher_submit(call, step, memo->words + step->first_argument,
                                        memo->parameters + step->first_argument, &memo->settings[i].config, stream)
                      : launcher_queue_step(call, step, stream);
    }
    return result;
}

#endif
