/* Builds cuDNN's descriptors from tables of attributes, and sifts the engines that its heuristics propose. */
#include "references/engines.h"

#include <stdlib.h>

typedef cudnnBackendDescriptor_t Descriptor;

typedef struct {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void *values;
} Attribute;

/* After the first failure nothing more is built. */
typedef struct {
    Engines *engines;
    LibraryCall *call;
    Error *error;
    bool failed;
    size_t workspace_limit_bytes, workspace_bytes;
} Builder;

#define ATTRIBUTE(name, type, count, values)                                                                           \
    { CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values }
#define LINK(name, descriptor) ATTRIBUTE(name, BACKEND_DESCRIPTOR, 1, &(descriptor))
#define BUILD(builder, kind, ...)                                                                                      \
    build(builder, CUDNN_BACKEND_##kind##_DESCRIPTOR, "cuDNN " #kind, (const Attribute[]){__VA_ARGS__, {0}})

/* The heuristics list engines best first, and those further down than this are never reached. */
enum { PROPOSAL_LIMIT = 48 };

static const int64_t tensor_ids[] = {'x', 'w', 'y'};

static Descriptor create(Builder *builder, cudnnBackendDescriptorType_t kind) {
    Engines *engines = builder->engines;
    Error *error = builder->error;
    Descriptor descriptor = NULL;
    builder->failed = builder->failed || !CUDNN_OK(cudnnBackendCreateDescriptor, kind, &descriptor);
    if (!builder->failed) {
        ARRAY_PUSH(engines->owned, engines->owned_count, engines->owned_capacity, descriptor);
    }
    return descriptor;
}

static Descriptor build(Builder *builder, cudnnBackendDescriptorType_t kind, const char *what,
                        const Attribute *attributes) {
    Descriptor descriptor = create(builder, kind);
    for (const Attribute *next = attributes; next->count > 0 && !builder->failed; next++) {
        cudnnStatus_t status = cudnnBackendSetAttribute(descriptor, next->name, next->type, next->count, next->values);
        builder->failed = !call_cudnn(status, what, builder->error);
    }
    builder->failed = builder->failed || !call_cudnn(cudnnBackendFinalize(descriptor), what, builder->error);
    return descriptor;
}

static Descriptor build_tensor(Builder *builder, const int64_t *id, const int64_t sizes[4], bool channels_last,
                               const void *address) {
    int64_t image = sizes[1] * sizes[2] * sizes[3], alignment = call_alignment(address, 16);
    const int64_t planar[] = {image, sizes[2] * sizes[3], sizes[3], 1};
    const int64_t interleaved[] = {image, 1, sizes[3] * sizes[1], sizes[1]};
    cudnnDataType_t type = call_cudnn_type(builder->call);
    return BUILD(builder, TENSOR, ATTRIBUTE(TENSOR_DATA_TYPE, DATA_TYPE, 1, &type),
                 ATTRIBUTE(TENSOR_DIMENSIONS, INT64, 4, sizes),
                 ATTRIBUTE(TENSOR_STRIDES, INT64, 4, channels_last ? interleaved : planar),
                 ATTRIBUTE(TENSOR_UNIQUE_ID, INT64, 1, id), ATTRIBUTE(TENSOR_BYTE_ALIGNMENT, INT64, 1, &alignment));
}

/* cuDNN works out the number of groups from the sizes. */
static Descriptor build_operation(Builder *builder, const Geometry *geometry) {
    const LibraryCall *call = builder->call;
    bool channels_last = geometry->channels_last, wide = call->math == MATH_FP64;
    Descriptor x = build_tensor(builder, &tensor_ids[0], geometry->input, channels_last, geometry->x);
    Descriptor filters = build_tensor(builder, &tensor_ids[1], geometry->weight, channels_last, geometry->filters);
    Descriptor y = build_tensor(builder, &tensor_ids[2], geometry->output, channels_last, geometry->y);
    cudnnDataType_t sums = wide ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
    cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
    int64_t rank = 2;
    Descriptor window = BUILD(builder, CONVOLUTION, ATTRIBUTE(CONVOLUTION_COMP_TYPE, DATA_TYPE, 1, &sums),
                              ATTRIBUTE(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, 1, &mode),
                              ATTRIBUTE(CONVOLUTION_SPATIAL_DIMS, INT64, 1, &rank),
                              ATTRIBUTE(CONVOLUTION_PRE_PADDINGS, INT64, 2, geometry->padding),
                              ATTRIBUTE(CONVOLUTION_POST_PADDINGS, INT64, 2, geometry->padding),
                              ATTRIBUTE(CONVOLUTION_DILATIONS, INT64, 2, geometry->dilation),
                              ATTRIBUTE(CONVOLUTION_FILTER_STRIDES, INT64, 2, geometry->stride));
    cudnnBackendAttributeType_t factor = wide ? CUDNN_TYPE_DOUBLE : CUDNN_TYPE_FLOAT;
    return BUILD(builder, OPERATION_CONVOLUTION_FORWARD, LINK(OPERATION_CONVOLUTION_FORWARD_X, x),
                 LINK(OPERATION_CONVOLUTION_FORWARD_W, filters), LINK(OPERATION_CONVOLUTION_FORWARD_Y, y),
                 LINK(OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window),
                 {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, factor, 1, call_one(call)},
                 {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, factor, 1, call_zero(call)});
}

/* How many values were read, or -1. */
static int64_t get(Descriptor descriptor, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                   int64_t capacity, void *values) {
    int64_t count = 0;
    if (cudnnBackendGetAttribute(descriptor, name, type, capacity, &count, values) != CUDNN_STATUS_SUCCESS) {
        return -1;
    }
    return count < capacity ? count : capacity;
}

static bool is_too_coarse(cudnnBackendNumericalNote_t note, Math math) {
    switch (note) {
    case CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS:
    case CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_6x6:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD_TILE_13x13:
        return true;
    case CUDNN_NUMERICAL_NOTE_TENSOR_CORE:
        return math == MATH_FP32;
    case CUDNN_NUMERICAL_NOTE_FFT:
    case CUDNN_NUMERICAL_NOTE_WINOGRAD:
        return math == MATH_FP64;
    default:
        return false;
    }
}

/* Engines that compile at run time are left out: they take about a second for each layer of a network. */
static bool is_suitable(Descriptor engine, Math math) {
    cudnnBackendNumericalNote_t numerics[CUDNN_NUMERICAL_NOTE_TYPE_COUNT];
    cudnnBackendBehaviorNote_t behaviours[CUDNN_BEHAVIOR_NOTE_TYPE_COUNT];
    int64_t count =
        get(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, COUNT_OF(numerics), numerics);
    bool suitable = count >= 0;
    for (int64_t i = 0; i < count; i++) {
        suitable = suitable && !is_too_coarse(numerics[i], math);
    }
    count = get(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, COUNT_OF(behaviours), behaviours);
    for (int64_t i = 0; i < count; i++) {
        suitable = suitable && behaviours[i] != CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
    }
    return suitable;
}

/* A proposal may turn out not to support the problem, which is no error. */
static void consider(Builder *builder, Descriptor proposal) {
    LibraryCall *call = builder->call;
    Descriptor engine = create(builder, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    if (builder->failed || get(proposal, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine) < 0 ||
        !is_suitable(engine, call->math)) {
        return;
    }
    Builder attempt = *builder;
    Descriptor plan =
        BUILD(&attempt, EXECUTION_PLAN, ATTRIBUTE(EXECUTION_PLAN_HANDLE, HANDLE, 1, &call->library->cudnn),
              LINK(EXECUTION_PLAN_ENGINE_CONFIG, proposal));
    int64_t bytes = 0, number = -1;
    if (attempt.failed || get(plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1, &bytes) < 0 ||
        (size_t)bytes > builder->workspace_limit_bytes) {
        return;
    }
    builder->workspace_bytes = (size_t)bytes > builder->workspace_bytes ? (size_t)bytes : builder->workspace_bytes;
    builder->engines->plans[call->algorithm_count] = plan;
    get(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &number);
    call_add_algorithm(call, "cuDNN convolution, heuristic %zu: engine %d", call->algorithm_count + 1, (int)number);
}

static void ask_heuristic(Builder *builder, Descriptor graph, cudnnBackendHeurMode_t mode) {
    Builder attempt = *builder;
    Descriptor heuristic = BUILD(&attempt, ENGINEHEUR, LINK(ENGINEHEUR_OPERATION_GRAPH, graph),
                                 ATTRIBUTE(ENGINEHEUR_MODE, HEUR_MODE, 1, &mode));
    Descriptor proposals[PROPOSAL_LIMIT];
    for (size_t i = 0; i < PROPOSAL_LIMIT; i++) {
        proposals[i] = create(&attempt, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    }
    if (attempt.failed) {
        return;
    }
    int64_t count =
        get(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, PROPOSAL_LIMIT, proposals);
    for (int64_t i = 0; i < count && builder->call->algorithm_count < builder->call->algorithm_limit; i++) {
        consider(builder, proposals[i]);
    }
}

static size_t element_count(const int64_t sizes[4]) {
    return sizes[0] * sizes[1] * sizes[2] * sizes[3];
}

bool engines_prepare(Engines *engines, LibraryCall *call, const Geometry *geometry, Error *error) {
    /* Room for a copy of each tensor in another layout, which is what most engines want it for. */
    size_t elements =
        element_count(geometry->input) + element_count(geometry->weight) + element_count(geometry->output);
    Builder builder = {engines, call, error, .workspace_limit_bytes = ((size_t)256 << 20) + elements * sizeof(float)};
    Descriptor operation = build_operation(&builder, geometry);
    if (builder.failed || !call_start_cudnn(call->library, error)) {
        return false;
    }
    Descriptor graph = BUILD(&builder, OPERATIONGRAPH, LINK(OPERATIONGRAPH_OPS, operation),
                             ATTRIBUTE(OPERATIONGRAPH_HANDLE, HANDLE, 1, &call->library->cudnn));
    ask_heuristic(&builder, graph, CUDNN_HEUR_MODE_A);
    if (call->algorithm_count == 0) {
        ask_heuristic(&builder, graph, CUDNN_HEUR_MODE_FALLBACK);
    }
    if (call->algorithm_count == 0) {
        return true;
    }
    if (!call_reserve(call, builder.workspace_bytes, error)) {
        return false;
    }
    void *addresses[] = {geometry->x, geometry->filters, geometry->y};
    engines->pointers = BUILD(&builder, VARIANT_PACK, ATTRIBUTE(VARIANT_PACK_DATA_POINTERS, VOID_PTR, 3, addresses),
                              ATTRIBUTE(VARIANT_PACK_UNIQUE_IDS, INT64, 3, tensor_ids),
                              ATTRIBUTE(VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &call->workspace->memory));
    return !builder.failed;
}

bool engines_run(const Engines *engines, const LibraryCall *call, size_t algorithm, Error *error) {
    return CUDNN_OK(cudnnBackendExecute, call->library->cudnn, engines->plans[algorithm], engines->pointers);
}

void engines_release(Engines *engines) {
    while (engines->owned_count > 0) {
        cudnnBackendDestroyDescriptor(engines->owned[--engines->owned_count]);
    }
    free(engines->owned);
    *engines = (Engines){0};
}
