#include "gpu/worker/runnable.h"

#include <math.h>
#include <string.h>

#include "model/binary.h"

enum { PORTABLE_CLUSTER_LIMIT = 8 };
/* The driver sets aside a kernel's stack for every thread that could run. Above this, that can be what runs out. */
enum { GREEDY_STACK_BYTES = 4096 };

static bool refuse(Runnable *runnable, const char *subject, const char *reason) {
    runnable->refusal = arena_format(&runnable->arena, "%s: %s", subject, reason);
    return false;
}

/* A failure that leaves the context alive is a refusal. One that does not will show at the next wait. */
static bool accepted(Runnable *runnable, CUresult result, const char *subject) {
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        gpu_check(runnable->workspace->gpu, result, subject);
    return result == CUDA_SUCCESS || refuse(runnable, subject, gpu_error_text(result).text);
}

static CUdeviceptr resolve(const Runnable *runnable, const Address *address) {
    const Workspace *workspace = runnable->workspace;
    if (address->kind == BUFFER_NULL)
        return 0;
    if (address->kind == BUFFER_EXPECTED && address->index == workspace->problem.tensor_count)
        return workspace->gpu->rounding;
    const GuardedBuffer *buffers = address->kind == BUFFER_SCRATCH  ? runnable->scratch
                                   : address->kind == BUFFER_TENSOR ? workspace->tensors
                                                                    : runnable->expected;
    if (!buffers || (address->kind != BUFFER_SCRATCH && address->index >= workspace->problem.tensor_count))
        gpu_fail(workspace->gpu, STATUS_BAD_INPUT, "a plan uses a buffer that is not its task's");
    return buffers[address->index].address + (CUdeviceptr)address->offset_bytes;
}

static CUtensorMapDataType tensor_map_type(const TensorMap *map) {
    switch (map->type) {
    case ELEMENT_F32:
        return map->round_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32;
    case ELEMENT_F64:
        return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
    case ELEMENT_F16:
        return CU_TENSOR_MAP_DATA_TYPE_FLOAT16;
    case ELEMENT_BF16:
        return CU_TENSOR_MAP_DATA_TYPE_BFLOAT16;
    case ELEMENT_BOOL:
    case ELEMENT_F8E4M3:
    case ELEMENT_F8E5M2:
    case ELEMENT_I8:
    case ELEMENT_U8:
        return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case ELEMENT_I16:
    case ELEMENT_U16:
        return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case ELEMENT_I32:
    case ELEMENT_U32:
        return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default:
        return CU_TENSOR_MAP_DATA_TYPE_UINT64;
    }
}

static void *encode_tensor_map(Runnable *runnable, const Argument *argument) {
    const TensorMap *map = argument->tensor_map;
    char *storage = arena_new(&runnable->arena, 2, TENSOR_MAP_BYTES);
    CUtensorMap *encoded = (CUtensorMap *)(storage + -(uintptr_t)storage % TENSOR_MAP_BYTES);
    cuuint64_t dims[TENSOR_MAP_MAX_RANK], strides[TENSOR_MAP_MAX_RANK] = {0};
    cuuint32_t box[TENSOR_MAP_MAX_RANK], element_strides[TENSOR_MAP_MAX_RANK];
    for (size_t i = 0; i < map->rank; i++) {
        dims[i] = (cuuint64_t)map->dims[i];
        box[i] = (cuuint32_t)map->box[i];
        element_strides[i] = (cuuint32_t)map->element_strides[i];
        if (i + 1 < map->rank)
            strides[i] = (cuuint64_t)map->strides_bytes[i];
    }
    /* Both enumerations count doublings: of 32 bytes for the swizzle, and of 64 for the promotion. */
    int swizzle = map->swizzle_bytes ? __builtin_ctzll((uint64_t)map->swizzle_bytes) - 4 : 0;
    int promotion = map->l2_promotion_bytes ? __builtin_ctzll((uint64_t)map->l2_promotion_bytes) - 5 : 0;
    void *address = (void *)resolve(runnable, &argument->address); /* NOLINT(performance-no-int-to-ptr) */
    CUresult result = cuTensorMapEncodeTiled(
        encoded, tensor_map_type(map), (cuuint32_t)map->rank, address, dims, strides, box, element_strides,
        CU_TENSOR_MAP_INTERLEAVE_NONE, (CUtensorMapSwizzle)swizzle, (CUtensorMapL2promotion)promotion,
        map->nan_fill ? CU_TENSOR_MAP_FLOAT_OOB_FILL_NAN_REQUEST_ZERO_FMA : CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return accepted(runnable, result, "a tensor map") ? encoded : NULL;
}

/* Little-endian, so a narrower scalar is the start of its 64 bits. */
static void place_value(Runnable *runnable, const Argument *argument, void *place, int64_t bytes) {
    uint64_t word = argument->kind == ARGUMENT_SCALAR ? argument->scalar.bits : resolve(runnable, &argument->address);
    const void *value = argument->kind == ARGUMENT_TENSOR_MAP ? encode_tensor_map(runnable, argument) : &word;
    if (value)
        memcpy(place, value, (size_t)bytes);
}

static bool bind_arguments(Runnable *runnable, const Step *step, const Kernel *kernel, BoundStep *bound) {
    void **next = bound->parameters = arena_new(&runnable->arena, step->argument_count, sizeof(void *));
    const Argument *argument = step->arguments, *end = argument + step->argument_count;
    for (; argument < end && !runnable->refusal; argument += 1 + argument->member_count, next++) {
        if (argument->kind == ARGUMENT_TENSOR_MAP) {
            *next = encode_tensor_map(runnable, argument);
        } else if (argument->kind == ARGUMENT_STRUCT) {
            const KernelParameter *parameter = &kernel->parameters[next - bound->parameters];
            char *bytes = *next = arena_new(&runnable->arena, (size_t)parameter->bytes, 1);
            for (size_t i = 0; i < argument->member_count; i++)
                place_value(runnable, argument + 1 + i, bytes + parameter->members[i].offset_bytes,
                            parameter->members[i].bytes);
        } else {
            place_value(runnable, argument, *next = arena_new(&runnable->arena, 1, sizeof(uint64_t)), sizeof(uint64_t));
        }
    }
    return !runnable->refusal;
}

static int volume(const int64_t extent[3]) {
    return (int)(extent[0] * extent[1] * extent[2]);
}

static const char *name_of(const Runnable *runnable, const Step *step) {
    const Unit *unit = &runnable->plan->units[step->unit];
    return (step->kind == STEP_LAUNCH ? unit->kernels : unit->symbols)[step->name];
}

static bool bind_launch(Runnable *runnable, const Step *step, const Kernel *kernel, BoundStep *bound) {
    const char *name = name_of(runnable, step);
    int most_threads = 0, allowed_bytes = 0, blocks = 0, threads = volume(step->block);
    bound->stack_bytes = kernel->stack_bytes;
    if (!accepted(runnable, cuModuleGetFunction(&bound->function, runnable->modules[step->unit], kernel->lowered_name),
                  name) ||
        !accepted(runnable, cuFuncGetAttribute(&most_threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, bound->function),
                  name) ||
        !accepted(runnable,
                  cuFuncGetAttribute(&allowed_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bound->function),
                  name))
        return false;
    if (threads > most_threads)
        return refuse(runnable, name,
                      arena_format(&runnable->arena,
                                   "its %lld registers a thread or its launch bounds allow %d threads a block, not %d",
                                   (long long)kernel->registers, most_threads, threads));
    if (step->shared_bytes > allowed_bytes &&
        !accepted(runnable,
                  cuFuncSetAttribute(bound->function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                     (int)step->shared_bytes),
                  name))
        return false;
    if (volume(step->cluster) > PORTABLE_CLUSTER_LIMIT &&
        !accepted(runnable, cuFuncSetAttribute(bound->function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1),
                  name))
        return false;
    if (step->prefers_shared &&
        !accepted(runnable,
                  cuFuncSetAttribute(bound->function, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                                     CU_SHAREDMEM_CARVEOUT_MAX_SHARED),
                  name))
        return false;
    if (cuOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, bound->function, threads, (size_t)step->shared_bytes) ==
        CUDA_SUCCESS) {
        double occupancy = (double)blocks * threads / (double)runnable->workspace->gpu->device.max_threads_per_sm;
        runnable->occupancy = runnable->occupancy > 0 ? fmin(runnable->occupancy, occupancy) : occupancy;
    }
    return bind_arguments(runnable, step, kernel, bound);
}

static bool bind_constant(Runnable *runnable, const Step *step, const char *lowered_name, BoundStep *bound) {
    const char *name = name_of(runnable, step);
    size_t bytes = 0;
    return accepted(runnable, cuModuleGetGlobal(&bound->symbol, &bytes, runnable->modules[step->unit], lowered_name),
                    name) &&
           ((size_t)step->bytes <= bytes ||
            refuse(runnable, name,
                   arena_format(&runnable->arena, "it holds %zu bytes, but its buffer has %lld", bytes,
                                (long long)step->bytes)));
}

static bool bind_library(Runnable *runnable, const Step *step, BoundStep *bound) {
    Gpu *gpu = runnable->workspace->gpu;
    /* A network has a hundred calls to prepare, and each gets the whole deadline. */
    gpu_enter(gpu, PHASE_SUPPORT, 0);
    CUdeviceptr *buffers = arena_new(&runnable->arena, step->argument_count, sizeof *buffers);
    for (size_t i = 0; i < step->argument_count; i++)
        buffers[i] = resolve(runnable, &step->arguments[i].address);
    SCOPED(json_free) cJSON *attributes = cJSON_Parse(step->attributes);
    if (runnable->expected)
        json_set_bool(attributes, "first_algorithm", true);
    Error error;
    bound->call = library_prepare(gpu->library, step->operation, attributes, buffers, step->argument_count, &error);
    if (!bound->call && error.status == STATUS_ENVIRONMENT && gpu_free_bytes(gpu) < gpu->device.memory_bytes / 8)
        gpu_give_way_if_crowded(gpu);
    return bound->call || refuse(runnable, step->operation, error.message);
}

static void place_scratch(Runnable *runnable) {
    const Plan *plan = runnable->plan;
    Gpu *gpu = runnable->workspace->gpu;
    CUdeviceptr next = runnable->workspace->scratch;
    runnable->scratch = arena_new(&runnable->arena, plan->scratch_count, sizeof(GuardedBuffer));
    for (size_t i = 0; i < plan->scratch_count; i++) {
        /* A sanitizer knows a buffer's bounds only if it is an allocation of its own. */
        runnable->scratch[i] = gpu->bare ? guarded_allocate(gpu, plan->scratch_bytes[i], "scratch memory")
                                         : guarded_place(gpu, next, plan->scratch_bytes[i]);
        next += (CUdeviceptr)guarded_footprint(gpu, plan->scratch_bytes[i]);
    }
}

bool runnable_bind(Runnable *runnable, Workspace *workspace, const Plan *plan, const cJSON *binaries,
                   const GuardedBuffer *expected) {
    CHORE(workspace->gpu, CHORE_BINDING);
    *runnable = (Runnable){.workspace = workspace, .plan = plan, .expected = expected};
    runnable->modules = arena_new(&runnable->arena, plan->unit_count, sizeof(CUmodule));
    runnable->steps = arena_new(&runnable->arena, plan->step_count, sizeof(BoundStep));
    runnable->is_prepared = plan_find_prepared(plan, &runnable->arena);
    place_scratch(runnable);
    Binary *loaded = arena_new(&runnable->arena, plan->unit_count, sizeof *loaded);
    for (size_t i = 0; i < plan->unit_count; i++) {
        Error error;
        const char *path = cJSON_GetStringValue(cJSON_GetArrayItem(binaries, (int)i));
        if (!binary_read(path ? path : "", true, &runnable->arena, &loaded[i], &error))
            gpu_fail(workspace->gpu, STATUS_ENVIRONMENT, "the cache changed under this run, which can be resumed: %s",
                     error.message);
        if (!accepted(runnable, cuModuleLoadData(&runnable->modules[i], loaded[i].cubin), plan->units[i].source.name))
            return false;
    }
    /* Loading a library and listing a baseline's algorithms can take the host seconds, in which other runs may have the
     * GPU. A reference asks for one algorithm only. */
    bool has_yielded = false;
    for (size_t i = 0; i < plan->step_count && !runnable->refusal; i++) {
        const Step *step = &plan->steps[i];
        if (step->kind == STEP_LIBRARY && !has_yielded && (!expected || !workspace->gpu->has_used_library)) {
            gpu_yield(workspace->gpu);
            has_yielded = workspace->gpu->has_used_library = true;
        }
        if (step->kind == STEP_LAUNCH)
            bind_launch(runnable, step, &loaded[step->unit].kernels[step->name], &runnable->steps[i]);
        else if (step->kind == STEP_CONSTANT)
            bind_constant(runnable, step, loaded[step->unit].lowered_symbols[step->name], &runnable->steps[i]);
        else if (step->kind == STEP_LIBRARY)
            bind_library(runnable, step, &runnable->steps[i]);
    }
    if (has_yielded)
        gpu_claim(workspace->gpu, false);
    return !runnable->refusal;
}

void runnable_release(Runnable *runnable) {
    if (!runnable->plan)
        return;
    Gpu *gpu = runnable->workspace->gpu;
    gpu_wait(gpu);
    if (runnable->graph)
        cuGraphExecDestroy(runnable->graph);
    for (size_t i = 0; i < runnable->plan->step_count; i++)
        if (runnable->steps[i].call)
            library_release(runnable->steps[i].call);
    for (size_t i = 0; i < runnable->plan->unit_count; i++)
        if (runnable->modules[i])
            cuModuleUnload(runnable->modules[i]);
    for (size_t i = 0; i < runnable->plan->scratch_count && gpu->bare; i++)
        guarded_free(gpu, &runnable->scratch[i]);
    arena_free(&runnable->arena);
    *runnable = (Runnable){0};
}

static bool queue_launch(Runnable *runnable, const Step *step, const BoundStep *bound, bool follows_launch) {
    CUlaunchAttribute attributes[3];
    CUlaunchConfig config = {
        .gridDimX = (unsigned)step->grid[0],
        .gridDimY = (unsigned)step->grid[1],
        .gridDimZ = (unsigned)step->grid[2],
        .blockDimX = (unsigned)step->block[0],
        .blockDimY = (unsigned)step->block[1],
        .blockDimZ = (unsigned)step->block[2],
        .sharedMemBytes = (unsigned)step->shared_bytes,
        .hStream = runnable->workspace->gpu->stream,
        .attrs = attributes,
    };
    if (volume(step->cluster) > 1)
        attributes[config.numAttrs++] = (CUlaunchAttribute){
            .id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
            .value.clusterDim = {(unsigned)step->cluster[0], (unsigned)step->cluster[1], (unsigned)step->cluster[2]}};
    /* Only a kernel can let the next one start early. */
    if (step->dependent && follows_launch)
        attributes[config.numAttrs++] = (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                                            .value.programmaticStreamSerializationAllowed = 1};
    if (step->cooperative)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    CUresult result = cuLaunchKernelEx(&config, bound->function, bound->parameters, NULL);
    if (result == CUDA_ERROR_OUT_OF_MEMORY && bound->stack_bytes > GREEDY_STACK_BYTES)
        return refuse(runnable, name_of(runnable, step), "its threads' stacks do not fit in the GPU's memory");
    return accepted(runnable, result, name_of(runnable, step));
}

static CUresult queue_fill(CUdeviceptr to, const Step *step, CUstream stream) {
    uint64_t bits = step->value.bits;
    size_t bytes = (size_t)step->bytes;
    int64_t width = element_bytes(step->value.type);
    if (width == 1)
        return cuMemsetD8Async(to, (unsigned char)bits, bytes, stream);
    if (width == 2)
        return cuMemsetD16Async(to, (unsigned short)bits, bytes / 2, stream);
    if (width == 4 || bits >> 32 == (uint32_t)bits)
        return cuMemsetD32Async(to, (unsigned)bits, bytes / 4, stream);
    /* There is no 64-bit memset: each half is a column of a table that is 8 bytes wide. */
    CUresult result = cuMemsetD2D32Async(to, 8, (unsigned)bits, 1, bytes / 8, stream);
    return result != CUDA_SUCCESS ? result
                                  : cuMemsetD2D32Async(to + 4, 8, (unsigned)(bits >> 32), 1, bytes / 8, stream);
}

bool runnable_queue_steps(Runnable *runnable, size_t first, size_t end) {
    CUstream stream = runnable->workspace->gpu->stream;
    for (size_t i = first; i < end && !runnable->refusal; i++) {
        const Step *step = &runnable->plan->steps[i];
        const BoundStep *bound = &runnable->steps[i];
        CUdeviceptr to = step->kind == STEP_CONSTANT ? bound->symbol : resolve(runnable, &step->to);
        Error error;
        if (step->kind == STEP_LAUNCH)
            queue_launch(runnable, step, bound, i > first && step[-1].kind == STEP_LAUNCH);
        else if (step->kind == STEP_FILL)
            accepted(runnable, queue_fill(to, step, stream), "a fill");
        else if (step->kind != STEP_LIBRARY)
            accepted(runnable, cuMemcpyDtoDAsync(to, resolve(runnable, &step->from), (size_t)step->bytes, stream),
                     "a copy");
        else if (!library_run(bound->call, bound->algorithm, &error))
            refuse(runnable, step->operation, error.message);
    }
    return !runnable->refusal;
}

CUgraphExec runnable_capture(Runnable *runnable, size_t first, size_t end) {
    Gpu *gpu = runnable->workspace->gpu;
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CUDA(gpu, cuStreamBeginCapture(gpu->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
    bool queued = runnable_queue_steps(runnable, first, end);
    CUresult captured = cuStreamEndCapture(gpu->stream, &graph);
    if (queued && accepted(runnable, captured, "capturing the plan as a graph"))
        accepted(runnable, cuGraphInstantiateWithFlags(&executable, graph, 0), "instantiating the plan's graph");
    if (graph)
        cuGraphDestroy(graph);
    return executable;
}

bool runnable_prepare(Runnable *runnable) {
    return runnable_queue_steps(runnable, 0, runnable->plan->once_count);
}

bool runnable_queue(Runnable *runnable) {
    if (runnable->graph && !runnable->refusal)
        return accepted(runnable, cuGraphLaunch(runnable->graph, runnable->workspace->gpu->stream), "the plan's graph");
    return runnable_queue_steps(runnable, runnable->plan->once_count, runnable->plan->step_count);
}
