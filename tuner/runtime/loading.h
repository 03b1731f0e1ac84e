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

typedef struct {
    CUlaunchConfig config;
    CUlaunchAttribute attributes[3];
} launcher_setting;

/* What the latest launch worked out, by row. The next of that shape changes only what its new addresses touch. */
typedef struct {
    int busy;                            /* a thread that finds it so works out its own */
    const launcher_variant_row *variant; /* NULL while it holds nothing */
    int64_t *shape;
    uint64_t *bases, *words;
    int64_t *first_use, *next_use; /* each base's arguments, ending in -1 */
    void **parameters;
    CUtensorMap *maps;
    launcher_setting *settings;
} launcher_memo;

struct launcher_handle {
    const launcher_tables *tables;
    int64_t gpu, sm_count;
    CUmodule *modules;
    launcher_symbol *symbols;
    launcher_turns turns; /* without events if no variant needs them */
    launcher_memo memo;
};

static inline int64_t launcher_base_count(const launcher_tables *tables) {
    return LAUNCHER_BASE_TENSORS + tables->tensor_count + 1;
}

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
    if (result == CUDA_SUCCESS && row->prefers_shared)
        result = cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                    CU_SHAREDMEM_CARVEOUT_MAX_SHARED);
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

/* Takes the next items of a block whose first unused address is `*rest`. They are whole words. */
#define LAUNCHER_CARVE(rest, type, count) ((type *)launcher_carve(rest, (size_t)(count) * sizeof(type)))
static inline uintptr_t launcher_carve(uintptr_t *rest, size_t bytes) {
    *rest += bytes;
    return *rest - bytes;
}

/* A tensor map is aligned to its size, which takes up to one more. */
static inline CUtensorMap *launcher_carve_maps(uintptr_t *rest, int64_t count) {
    uintptr_t start = (uintptr_t)LAUNCHER_CARVE(rest, CUtensorMap, count + 1);
    return (CUtensorMap *)(start + -start % sizeof(CUtensorMap));
}

/* Places the handle's arrays from `rest` on, and returns where they end. */
static inline uintptr_t launcher_lay_out(launcher_handle *handle, const launcher_tables *tables, uintptr_t rest) {
    launcher_memo *memo = &handle->memo;
    handle->tables = tables;
    handle->modules = LAUNCHER_CARVE(&rest, CUmodule, tables->unit_count);
    handle->symbols = LAUNCHER_CARVE(&rest, launcher_symbol, tables->symbol_count);
    memo->shape = LAUNCHER_CARVE(&rest, int64_t, tables->dimension_count);
    memo->bases = LAUNCHER_CARVE(&rest, uint64_t, launcher_base_count(tables));
    memo->first_use = LAUNCHER_CARVE(&rest, int64_t, launcher_base_count(tables));
    memo->words = LAUNCHER_CARVE(&rest, uint64_t, tables->argument_count);
    memo->next_use = LAUNCHER_CARVE(&rest, int64_t, tables->argument_count);
    memo->parameters = LAUNCHER_CARVE(&rest, void *, tables->argument_count);
    memo->settings = LAUNCHER_CARVE(&rest, launcher_setting, tables->step_count);
    memo->maps = launcher_carve_maps(&rest, tables->map_count);
    return rest;
}

/* `find_device` is called only once the driver is known to be recent enough. */
static inline CUresult launcher_load_tables(launcher_handle **loaded, const launcher_tables *tables,
                                            CUresult (*find_device)(CUdevice *)) {
    launcher_handle measured;
    if (!loaded)
        return CUDA_ERROR_INVALID_VALUE;
    launcher_handle *handle = (launcher_handle *)calloc(1, launcher_lay_out(&measured, tables, sizeof measured));
    *loaded = NULL;
    if (!handle)
        return CUDA_ERROR_OUT_OF_MEMORY;
    launcher_lay_out(handle, tables, (uintptr_t)(handle + 1));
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
