/* A handle: the kernels of the nearest tuned GPU, loaded into a context. */
#ifndef LAUNCHER_LOADING_H
#define LAUNCHER_LOADING_H

#include "runtime/dispatch.h"

typedef struct {
    CUfunction function;
    CUdeviceptr constant;
    size_t constant_bytes;
} launcher_symbol;

/* Variables belong to a module, not to a stream, so the launches that write them take turns. */
typedef struct {
    int locked;
    CUevent finished, captured;
    cuuint64_t capture_id; /* of the capture in which `captured` was recorded */
} launcher_turns;

/* A tensor map as it was last encoded. Of all that a launch works out, only this is slow enough to keep. */
typedef struct {
    uint64_t address; /* 0 if it never was */
    unsigned char bytes[sizeof(CUtensorMap)];
} launcher_kept_map;

struct launcher_handle {
    const launcher_tables *tables;
    int64_t gpu, sm_count;
    CUmodule *modules;
    launcher_symbol *symbols;
    launcher_turns turns; /* without events if no variant needs them */
    int maps_are_busy;    /* a thread that finds them so encodes its own */
    launcher_kept_map *maps;
    int64_t *maps_shape;
};

/* Of the tuned GPUs that serve this one, the nearest in multiprocessors. Among equals, its name decides. */
static inline CUresult launcher_match_gpu(launcher_handle *handle, CUdevice device) {
    const CUdevice_attribute attributes[4] = {
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN};
    const launcher_tables *tables = handle->tables;
    int64_t *values = LAUNCHER_LOCAL(int64_t, tables->most_nodes + 1);
    int facts[4] = {0}, nearest = 0;
    char name[128] = "";
    CUresult result = cuDeviceGetName(name, (int)sizeof name, device);
    for (int i = 0; i < 4 && result == CUDA_SUCCESS; i++)
        result = cuDeviceGetAttribute(&facts[i], attributes[i], device);
    handle->gpu = -1;
    handle->sm_count = facts[2];
    for (int64_t i = 0; i < tables->gpu_count; i++) {
        const launcher_gpu_row *tuned = &tables->gpus[i];
        int distance = 2 * abs((int)tuned->sm_count - facts[2]) + (strcmp(name, tables->gpu_labels[i]) != 0);
        if (tuned->arch == 10 * facts[0] + facts[1] && tuned->shared_bytes <= facts[3] &&
            (handle->gpu < 0 || distance < nearest) && launcher_choose(tables, i, facts[2], NULL, -1, values)) {
            handle->gpu = i;
            nearest = distance;
        }
    }
    return result == CUDA_SUCCESS && handle->gpu < 0 ? CUDA_ERROR_NO_BINARY_FOR_GPU : result;
}

static inline CUresult launcher_opt_in(CUfunction function, const launcher_symbol_row *row) {
    int allowed_bytes = 0, wanted_bytes = (int)row->shared_bytes;
    CUresult result = cuFuncGetAttribute(&allowed_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, function);
    if (result == CUDA_SUCCESS && wanted_bytes > allowed_bytes)
        result = cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, wanted_bytes);
    if (result == CUDA_SUCCESS && row->large_cluster)
        result = cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    return result;
}

static inline CUresult launcher_load_symbol(launcher_handle *handle, int64_t index) {
    const launcher_symbol_row *row = &handle->tables->symbols[index];
    const char *name = handle->tables->symbol_labels[index];
    launcher_symbol *symbol = &handle->symbols[index];
    CUmodule *module = &handle->modules[row->unit];
    CUresult result = *module ? CUDA_SUCCESS : cuModuleLoadData(module, handle->tables->cubins[row->unit]);
    if (result != CUDA_SUCCESS)
        return result;
    if (row->is_constant)
        return cuModuleGetGlobal(&symbol->constant, &symbol->constant_bytes, *module, name);
    result = cuModuleGetFunction(&symbol->function, *module, name);
    return result == CUDA_SUCCESS ? launcher_opt_in(symbol->function, row) : result;
}

static inline CUresult launcher_fill_handle(launcher_handle *handle, CUdevice device) {
    const launcher_tables *tables = handle->tables;
    CUresult result = launcher_match_gpu(handle, device);
    int takes_turns = 0;
    for (int64_t i = 0; i < tables->symbol_count && result == CUDA_SUCCESS; i++)
        if (tables->symbols[i].gpu == handle->gpu)
            result = launcher_load_symbol(handle, i);
    for (int64_t i = 0; i < tables->variant_count; i++)
        takes_turns |= tables->variants[i].gpu == handle->gpu && tables->variants[i].takes_turns;
    if (result == CUDA_SUCCESS && takes_turns)
        result = cuEventCreate(&handle->turns.finished, CU_EVENT_DISABLE_TIMING);
    if (result == CUDA_SUCCESS && takes_turns)
        result = cuEventCreate(&handle->turns.captured, CU_EVENT_DISABLE_TIMING);
    return result;
}

static inline void launcher_unload(launcher_handle *handle) {
    if (!handle)
        return;
    for (int64_t i = 0; i < handle->tables->unit_count; i++)
        if (handle->modules[i])
            cuModuleUnload(handle->modules[i]);
    if (handle->turns.finished)
        cuEventDestroy(handle->turns.finished);
    if (handle->turns.captured)
        cuEventDestroy(handle->turns.captured);
    free(handle);
}

/* Takes the next `bytes` of a block, in whole words. */
static inline void *launcher_carve(char **rest, size_t bytes) {
    void *start = *rest;
    *rest += bytes;
    return start;
}

/* `find_device` is called only once the driver is known to be recent enough. */
static inline CUresult launcher_load_tables(launcher_handle **loaded, const launcher_tables *tables,
                                            CUresult (*find_device)(CUdevice *)) {
    const size_t bytes[4] = {
        (size_t)tables->unit_count * sizeof(CUmodule), (size_t)tables->symbol_count * sizeof(launcher_symbol),
        (size_t)tables->map_count * sizeof(launcher_kept_map), (size_t)tables->dimension_count * sizeof(int64_t)};
    if (!loaded)
        return CUDA_ERROR_INVALID_VALUE;
    char *rest = (char *)calloc(1, sizeof **loaded + bytes[0] + bytes[1] + bytes[2] + bytes[3]);
    *loaded = NULL;
    if (!rest)
        return CUDA_ERROR_OUT_OF_MEMORY;
    launcher_handle *handle = (launcher_handle *)launcher_carve(&rest, sizeof *handle);
    handle->tables = tables;
    handle->modules = (CUmodule *)launcher_carve(&rest, bytes[0]);
    handle->symbols = (launcher_symbol *)launcher_carve(&rest, bytes[1]);
    handle->maps = (launcher_kept_map *)launcher_carve(&rest, bytes[2]);
    handle->maps_shape = (int64_t *)launcher_carve(&rest, bytes[3]);
    int version = 0;
    CUdevice device = 0;
    CUresult result = cuDriverGetVersion(&version);
    if (result == CUDA_SUCCESS)
        result = version < tables->driver_version ? CUDA_ERROR_SYSTEM_DRIVER_MISMATCH : find_device(&device);
    if (result == CUDA_SUCCESS)
        result = launcher_fill_handle(handle, device);
    if (result == CUDA_SUCCESS)
        *loaded = handle;
    else
        launcher_unload(handle);
    return result;
}

static inline const char *launcher_tuned_on(const launcher_handle *handle) {
    return handle ? handle->tables->gpu_labels[handle->gpu] : NULL;
}

#endif
