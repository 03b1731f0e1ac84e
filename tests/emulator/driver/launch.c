/* The driver's calls about modules and their kernels. */
#include <stdlib.h>
#include <string.h>

#include "driver/device.h"
#include "driver/stream.h"
#include "runtime/scheduler.h"

enum { DEFAULT_DYNAMIC_SHARED_BYTES = 48 << 10, ARGUMENT_LIMIT_BYTES = 4096 };

struct CUfunc_st {
    const Module *module;
    const EmulatorKernel *kernel;
    int dynamic_shared_limit_bytes;
    /* The order changes with each run of a plan, however often the plan launches the kernel. */
    uint64_t run_count, wait_count;
};

struct CUmod_st {
    Module module;
    struct CUfunc_st *functions;
};

CUresult cuModuleLoadData(CUmodule *loaded, const void *image) {
    Module module;
    Error error;
    if (!module_load(&module, image, &error))
        return CUDA_ERROR_INVALID_IMAGE;
    size_t count = 0;
    while (module.kernels[count].name)
        count++;
    *loaded = memory_new(1, sizeof **loaded);
    **loaded = (struct CUmod_st){module, memory_new(count, sizeof(struct CUfunc_st))};
    for (size_t i = 0; i < count; i++)
        (*loaded)->functions[i] = (struct CUfunc_st){.module = &(*loaded)->module,
                                                     .kernel = &module.kernels[i],
                                                     .dynamic_shared_limit_bytes = DEFAULT_DYNAMIC_SHARED_BYTES};
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule loaded) {
    module_unload(&loaded->module);
    free(loaded->functions);
    free(loaded);
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule loaded, const char *name) {
    for (size_t i = 0; loaded->module.kernels[i].name; i++) {
        if (text_equal(loaded->module.kernels[i].name, name)) {
            *function = &loaded->functions[i];
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule loaded, const char *name) {
    for (const EmulatorSymbol *symbol = loaded->module.symbols; symbol->name; symbol++) {
        if (text_equal(symbol->name, name)) {
            *address = (CUdeviceptr)symbol->address;
            *bytes = symbol->bytes;
            return CUDA_SUCCESS;
        }
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute which, CUfunction function) {
    if (which == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)
        *value = BLOCK_LIMIT_THREADS;
    else if (which == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        *value = function->dynamic_shared_limit_bytes;
    else
        return CUDA_ERROR_NOT_SUPPORTED;
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute which, int value) {
    if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return CUDA_ERROR_NOT_SUPPORTED;
    if (value > DEVICE_SHARED_BYTES_PER_SM - DEVICE_RESERVED_SHARED_BYTES)
        return CUDA_ERROR_INVALID_VALUE;
    function->dynamic_shared_limit_bytes = value;
    return CUDA_SUCCESS;
}

static int least(int a, int b) {
    return a < b ? a : b;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t dynamic_shared_bytes) {
    *blocks = least(least(DEVICE_BLOCKS_PER_SM, DEVICE_THREADS_PER_SM / threads),
                    (int)(DEVICE_SHARED_BYTES_PER_SM / (dynamic_shared_bytes + DEVICE_RESERVED_SHARED_BYTES)));
    return CUDA_SUCCESS;
}

typedef struct {
    CUfunction function;
    Launch launch;
    unsigned char arguments[ARGUMENT_LIMIT_BYTES]; /* end to end */
} KernelNode;

static void run_kernel(const void *operands) {
    const KernelNode *node = operands;
    CUfunction function = node->function;
    const void *arguments[EMULATOR_PARAMETER_LIMIT];
    for (int i = 0, offset = 0; i < function->kernel->parameter_count;
         offset += function->kernel->parameters[i++].bytes)
        arguments[i] = node->arguments + offset;
    function->run_count += function->wait_count != stream_wait_count();
    function->wait_count = stream_wait_count();
    Launch launch = node->launch;
    launch.arguments = arguments;
    launch.order = (Order)(function->run_count % ORDER_COUNT);
    Error why;
    LaunchEnd end = scheduler_run(&launch, &why);
    if (end != LAUNCH_DONE)
        stream_fail(end == LAUNCH_FAULT ? CUDA_ERROR_LAUNCH_FAILED : CUDA_ERROR_LAUNCH_TIMEOUT, why.message);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
    KernelNode node = {function,
                       {.module = function->module,
                        .kernel = function->kernel,
                        .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                        .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                        .dynamic_shared_bytes = config->sharedMemBytes},
                       {0}};
    uint64_t threads = (uint64_t)config->blockDimX * config->blockDimY * config->blockDimZ;
    uint64_t blocks = (uint64_t)config->gridDimX * config->gridDimY * config->gridDimZ;
    if (!blocks || !threads || threads > BLOCK_LIMIT_THREADS ||
        config->sharedMemBytes > (unsigned)function->dynamic_shared_limit_bytes)
        return CUDA_ERROR_INVALID_VALUE;
    int blocks_per_sm = 0;
    cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_per_sm, function, (int)threads, config->sharedMemBytes);
    node.launch.resident_blocks = (size_t)blocks_per_sm * DEVICE_SM_COUNT;
    for (const CUlaunchAttribute *attribute = config->attrs; attribute < config->attrs + config->numAttrs;
         attribute++) {
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            return CUDA_ERROR_NOT_SUPPORTED;
        if (attribute->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE && blocks > node.launch.resident_blocks)
            return CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;
    }
    size_t offset = 0;
    for (int i = 0; i < function->kernel->parameter_count; i++) {
        size_t bytes = (size_t)function->kernel->parameters[i].bytes;
        if (offset + bytes > sizeof node.arguments)
            return CUDA_ERROR_INVALID_VALUE;
        memcpy(node.arguments + offset, arguments[i], bytes);
        offset += bytes;
    }
    return stream_submit(function->kernel->name, run_kernel, &node, sizeof node);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments,
                        void **extra) {
    CUlaunchConfig config = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, NULL, 0};
    return cuLaunchKernelEx(&config, function, arguments, extra);
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
                                const cuuint64_t *dims, const cuuint64_t *strides_bytes, const cuuint32_t *box,
                                const cuuint32_t *element_strides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
                                CUtensorMapFloatOOBfill fill) {
    return CUDA_ERROR_NOT_SUPPORTED;
}
