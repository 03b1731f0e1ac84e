/* The driver's calls about modules and their kernels. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "driver/device.h"
#include "driver/stream.h"
#include "runtime/scheduler.h"

enum { DEFAULT_DYNAMIC_SHARED_BYTES = 48 << 10, ARGUMENT_LIMIT_BYTES = 4096, SUPPORT_BLOCK_LIMIT = 2 };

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
    if (which == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
        return CUDA_SUCCESS;
    if (which != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
        return which == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED ? CUDA_SUCCESS : CUDA_ERROR_NOT_SUPPORTED;
    if (value > emulated_device.shared_bytes_per_block)
        return CUDA_ERROR_INVALID_VALUE;
    function->dynamic_shared_limit_bytes = value;
    return CUDA_SUCCESS;
}

static int least(int a, int b) {
    return a < b ? a : b;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t dynamic_shared_bytes) {
    const EmulatedDevice *device = &emulated_device;
    int reserved_bytes = device->shared_bytes_per_sm - device->shared_bytes_per_block;
    *blocks = least(least(DEVICE_BLOCKS_PER_SM, DEVICE_THREADS_PER_SM / threads),
                    dynamic_shared_bytes ? device->shared_bytes_per_sm / ((int)dynamic_shared_bytes + reserved_bytes)
                                         : INT_MAX);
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
    const void *arguments[ARGUMENT_LIMIT_BYTES];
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

static CUresult describe_launch(const CUlaunchConfig *config, CUfunction function, Launch *launch) {
    *launch = (Launch){.module = function->module,
                       .kernel = function->kernel,
                       .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                       .cluster = {1, 1, 1},
                       .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                       .dynamic_shared_bytes = config->sharedMemBytes};
    bool is_cooperative = false;
    for (const CUlaunchAttribute *set = config->attrs; set < config->attrs + config->numAttrs; set++) {
        is_cooperative |= set->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
        if (set->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            launch->cluster = (Index){set->value.clusterDim.x, set->value.clusterDim.y, set->value.clusterDim.z};
    }
    uint64_t threads = index_volume(launch->block), cluster_size = index_volume(launch->cluster);
    if (!index_volume(launch->grid) || !threads || threads > BLOCK_LIMIT_THREADS ||
        config->sharedMemBytes > (unsigned)function->dynamic_shared_limit_bytes || !cluster_size ||
        launch->grid.x % launch->cluster.x || launch->grid.y % launch->cluster.y || launch->grid.z % launch->cluster.z)
        return CUDA_ERROR_INVALID_VALUE;
    int blocks_per_sm = 0;
    cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks_per_sm, function, (int)threads, config->sharedMemBytes);
    size_t room = (size_t)blocks_per_sm * emulated_device.sm_count, blocks = index_volume(launch->grid);
    /* A real device has room for a cluster of any size that it allows. */
    launch->resident_clusters = room < cluster_size ? 1 : (room < blocks ? room : blocks) / cluster_size;
    return is_cooperative && blocks > room ? CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE : CUDA_SUCCESS;
}

static CUresult submit_kernel(CUfunction function, Launch launch, void **arguments) {
    KernelNode node = {.function = function, .launch = launch};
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

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments, void **extra) {
    Launch launch;
    CUresult result = describe_launch(config, function, &launch);
    return result == CUDA_SUCCESS ? submit_kernel(function, launch, arguments) : result;
}

/* The launcher changes only the arguments. */
CUresult cuGraphExecKernelNodeSetParams(CUgraphExec graph, CUgraphNode node, const CUDA_KERNEL_NODE_PARAMS *kernel) {
    const KernelNode *old = stream_update(node);
    return submit_kernel(kernel->func, old->launch, kernel->kernelParams);
}

/* Only the worker's own kernels come this way, and they take any grid. With more threads than these, most of a test's
 * time would go to the shuffles that end each of them. */
CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void **arguments,
                        void **extra) {
    grid_x = grid_x < SUPPORT_BLOCK_LIMIT ? grid_x : SUPPORT_BLOCK_LIMIT;
    CUlaunchConfig config = {grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, NULL, 0};
    return cuLaunchKernelEx(&config, function, arguments, extra);
}
