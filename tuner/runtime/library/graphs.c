#include "runtime/library/graphs.h"

/* Fewer steps than this are queued as cheaply one by one. */
enum { LEAST_STEPS = 4 };
/* So many nodes are always updated, in preference to recording another graph. */
enum { FEW_NODES = 8 };

static size_t bases_bytes(const launcher_call *call) {
    return (size_t)launcher_base_count(call->handle->tables) * sizeof *call->bases;
}

/* The node of the step that was captured last. */
static CUresult find_node(CUstream stream, CUgraphNode *node) {
    CUstreamCaptureStatus status;
    const CUgraphNode *last = NULL;
    size_t count = 0;
    CUresult result = launcher_read_capture(stream, &status, NULL, &last, &count);
    *node = count == 1 ? *last : NULL;
    return result;
}

static CUresult capture(Graph *graph, const launcher_call *call, CUstream stream) {
    CUresult result = cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (result != CUDA_SUCCESS)
        return result;
    for (int64_t i = graph->first_step; i < call->variant->step_count && result == CUDA_SUCCESS; i++) {
        result = launcher_queue_step(call, &call->steps[i], stream);
        if (result == CUDA_SUCCESS)
            result = find_node(stream, &graph->nodes[i]);
    }
    CUresult ended = cuStreamEndCapture(stream, &graph->graph);
    return result == CUDA_SUCCESS ? ended : result;
}

static CUresult record(Graph *graph, const launcher_call *call) {
    graph->nodes = calloc((size_t)call->variant->step_count, sizeof(CUgraphNode));
    graph->bases = malloc(bases_bytes(call));
    CUstream stream = NULL;
    CUresult result =
        graph->nodes && graph->bases ? cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS)
        return result;
    memcpy(graph->bases, call->bases, bases_bytes(call));
    result = capture(graph, call, stream);
    cuStreamDestroy(stream);
    return result == CUDA_SUCCESS ? cuGraphInstantiateWithFlags(&graph->executable, graph->graph, 0) : result;
}

static CUresult update_kernel(const Graph *graph, CUgraphNode node, const launcher_call *call,
                              const launcher_step_row *step) {
    launcher_setting setting; /* the node keeps its attributes */
    launcher_configure(call, step, &setting);
    const CUlaunchConfig config = setting.config;
    const CUDA_KERNEL_NODE_PARAMS kernel = {.func = call->handle->symbols[step->symbol].function,
                                            .gridDimX = config.gridDimX,
                                            .gridDimY = config.gridDimY,
                                            .gridDimZ = config.gridDimZ,
                                            .blockDimX = config.blockDimX,
                                            .blockDimY = config.blockDimY,
                                            .blockDimZ = config.blockDimZ,
                                            .sharedMemBytes = config.sharedMemBytes,
                                            .kernelParams = call->parameters};
    return cuGraphExecKernelNodeSetParams(graph->executable, node, &kernel);
}

/* A fill with two different halves is two nodes, and is refused. */
static CUresult update_node(const Graph *graph, int64_t index, const launcher_call *call, CUcontext context) {
    const launcher_step_row *step = &call->steps[index];
    const uint64_t *words = call->words;
    CUgraphNode node = graph->nodes[index];
    CUresult result = node ? launcher_gather(call, step) : CUDA_ERROR_NOT_SUPPORTED;
    if (result != CUDA_SUCCESS)
        return result;
    if (step->kind == LAUNCHER_STEP_LAUNCH)
        return update_kernel(graph, node, call, step);
    if (step->kind == LAUNCHER_STEP_COPY) {
        const CUDA_MEMCPY3D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                                    .srcDevice = words[1],
                                    .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                                    .dstDevice = words[2],
                                    .WidthInBytes = words[0],
                                    .Height = 1,
                                    .Depth = 1};
        return cuGraphExecMemcpyNodeSetParams(graph->executable, node, &copy, context);
    }
    if (step->kind != LAUNCHER_STEP_FILL || (words[3] == 8 && words[2] >> 32 != (uint32_t)words[2]))
        return CUDA_ERROR_NOT_SUPPORTED;
    unsigned width = words[3] < 4 ? (unsigned)words[3] : 4;
    const CUDA_MEMSET_NODE_PARAMS fill = {.dst = words[1],
                                          .value = (uint32_t)words[2] & UINT32_MAX >> (32 - 8 * width),
                                          .elementSize = width,
                                          .width = words[0] / width,
                                          .height = 1};
    return cuGraphExecMemsetNodeSetParams(graph->executable, node, &fill, context);
}

/* In a set of steps, with a bit for each. */
static int64_t set_words(const launcher_call *call) {
    return (call->variant->step_count + 63) / 64;
}

/* For each base, the set of steps that use it. */
static uint64_t *find_users(const launcher_call *call) {
    const launcher_tables *tables = call->handle->tables;
    uint64_t *users = calloc((size_t)(launcher_base_count(tables) * set_words(call)), sizeof *users);
    for (int64_t i = 0; users && i < call->variant->step_count; i++)
        for (int64_t j = 0; j < call->steps[i].argument_count; j++)
            users[tables->arguments[call->steps[i].first_argument + j].base * set_words(call) + i / 64] |= 1ULL
                                                                                                           << i % 64;
    return users;
}

/* Lists the steps that use a base which the graph has elsewhere, and returns how many there are. */
static int64_t find_stale(const Graph *graph, const uint64_t *users, const launcher_call *call, int64_t *stale) {
    const int64_t words = set_words(call), base_count = launcher_base_count(call->handle->tables);
    uint64_t *set = memset(LAUNCHER_LOCAL(uint64_t, words), 0, (size_t)words * sizeof *set);
    for (int64_t base = 0; base < base_count; base++)
        for (int64_t i = 0; graph->bases[base] != call->bases[base] && i < words; i++)
            set[i] |= users[base * words + i];
    int64_t count = 0;
    for (int64_t i = graph->first_step; i < call->variant->step_count; i++)
        if (set[i / 64] >> i % 64 & 1)
            stale[count++] = i;
    return count;
}

static void free_graph(Graph *graph) {
    if (graph->executable)
        cuGraphExecDestroy(graph->executable); /* a launch in flight still finishes */
    if (graph->graph)
        cuGraphDestroy(graph->graph);
    free(graph->nodes);
    free(graph->bases);
}

static bool is_like(const Graph *graph, const Graph *wanted) {
    return graph->first_step == wanted->first_step && graph->stream == wanted->stream;
}

/* The first graph that is mostly right is updated. Failing that there is a new one. Once there are enough, the next in
 * turn is updated whole, which costs about as much as queuing its steps, and goes to this stream. */
static CUresult provide(Graphs *graphs, const Graph *wanted, const launcher_call *call, CUcontext context,
                        Graph **found) {
    int64_t *stale = LAUNCHER_LOCAL(int64_t, call->variant->step_count), count = 0;
    Graph *graph = NULL;
    if (!graphs->users && !(graphs->users = find_users(call)))
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < graphs->count && !graph; i++) {
        if (!is_like(&graphs->graphs[i], wanted))
            continue;
        count = find_stale(&graphs->graphs[i], graphs->users, call, stale);
        if (count <= FEW_NODES || 2 * count <= call->variant->step_count - wanted->first_step)
            graph = &graphs->graphs[i];
    }
    if (!graph) {
        bool is_new = graphs->count < MOST_GRAPHS;
        *found = graph = &graphs->graphs[is_new ? graphs->count++ : graphs->next_reused++ % MOST_GRAPHS];
        if (is_new || graph->first_step != wanted->first_step) {
            free_graph(graph);
            *graph = *wanted;
            return record(graph, call);
        }
        graph->stream = wanted->stream;
        count = find_stale(graph, graphs->users, call, stale);
    }
    CUresult result = CUDA_SUCCESS;
    for (int64_t i = 0; i < count && result == CUDA_SUCCESS; i++)
        result = update_node(graph, stale[i], call, context);
    memcpy(graph->bases, call->bases, bases_bytes(call));
    *found = graph;
    return result;
}

bool graphs_replay(Graphs *graphs, const launcher_call *call, int64_t first_step, CUcontext context, CUstream stream) {
    bool is_first = !graphs->has_run;
    graphs->has_run = true;
    if (is_first || graphs->has_failed || call->variant->takes_turns ||
        call->variant->step_count - first_step < LEAST_STEPS)
        return false;
    /* A graph cannot be launched into the caller's own capture. */
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (cuStreamIsCapturing(stream, &status) != CUDA_SUCCESS || status != CU_STREAM_CAPTURE_STATUS_NONE)
        return false;
    Graph wanted = {.first_step = first_step, .stream = stream}, *graph = NULL;
    graphs->has_failed = provide(graphs, &wanted, call, context, &graph) != CUDA_SUCCESS ||
                         cuGraphLaunch(graph->executable, stream) != CUDA_SUCCESS;
    return !graphs->has_failed;
}

/* Python may collect a model during another's capture, which in the default mode would forbid this. */
void graphs_free(Graphs *graphs) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    cuThreadExchangeStreamCaptureMode(&mode);
    while (graphs->count)
        free_graph(&graphs->graphs[--graphs->count]);
    free(graphs->users);
    cuThreadExchangeStreamCaptureMode(&mode);
}
