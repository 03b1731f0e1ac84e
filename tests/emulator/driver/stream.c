/* The stream, its graphs and events, and the clock that they read. That clock measures nothing: a graph takes exactly
 * one second by it, which no one will take for a span and at which the fewest samples are asked for. */
#include "driver/stream.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "driver/tracing.h"

enum { GRAPH_NS = 1000000000, SINGLE_NS = 1000 };

typedef struct CUgraphNode_st {
    const char *name;
    void (*run)(const void *operands);
    void *operands;
} Node;

/* An instantiated graph is the same graph, with one more user. */
struct CUgraph_st {
    Node **nodes;
    size_t count, capacity, users;
};

struct CUevent_st {
    uint64_t time_ns;
};

static struct CUstream_st {
    CUgraph captured;
    Node *updated;
    uint64_t time_ns, wait_count;
    CUresult failure;
    char *meaning;
} stream;

static void run_node(const Node *node, const void *operands, uint64_t span_ns) {
    if (stream.failure)
        return;
    node->run(operands);
    tracing_record(node->name, stream.time_ns, stream.time_ns + span_ns);
    stream.time_ns += span_ns;
}

CUresult stream_submit(const char *name, void (*run)(const void *operands), const void *operands, size_t bytes) {
    Node node = {name, run, NULL};
    if (!stream.captured && !stream.updated) {
        run_node(&node, operands, SINGLE_NS);
        return CUDA_SUCCESS;
    }
    node.operands = memcpy(memory_new(bytes, 1), operands, bytes);
    Node *kept = stream.updated ? stream.updated : memory_new(1, sizeof *kept);
    if (!stream.updated)
        ARRAY_PUSH(stream.captured->nodes, stream.captured->count, stream.captured->capacity, kept);
    free(kept->operands);
    *kept = node;
    stream.updated = NULL;
    return CUDA_SUCCESS;
}

void *stream_update(CUgraphNode node) {
    stream.updated = node;
    return node->operands;
}

void stream_fail(CUresult result, const char *meaning) {
    stream.failure = result;
    stream.meaning = memory_string(meaning);
}

const char *stream_failure_meaning(CUresult result) {
    return result == stream.failure ? stream.meaning : NULL;
}

uint64_t stream_wait_count(void) {
    return stream.wait_count;
}

CUresult cuStreamCreate(CUstream *created, unsigned flags) {
    *created = &stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream unused) {
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream unused, CUstreamCaptureStatus *status) {
    *status = stream.captured ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 13000
CUresult cuStreamGetCaptureInfo(CUstream unused, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **last, const CUgraphEdgeData **edges, size_t *count) {
#else
CUresult cuStreamGetCaptureInfo(CUstream unused, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                                const CUgraphNode **last, size_t *count) {
#endif
    if (last) {
        *count = stream.captured && stream.captured->count;
        *last = *count ? &stream.captured->nodes[stream.captured->count - 1] : NULL;
    }
    return cuStreamIsCapturing(unused, status);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream unused, CUevent event, unsigned flags) {
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream unused) {
    stream.wait_count++;
    return stream.captured ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : stream.failure;
}

CUresult cuCtxSynchronize(void) {
    return cuStreamSynchronize(&stream);
}

CUresult cuStreamBeginCapture(CUstream unused, CUstreamCaptureMode mode) {
    if (stream.captured)
        return CUDA_ERROR_ILLEGAL_STATE;
    stream.captured = memory_new(1, sizeof *stream.captured);
    stream.captured->users = 1;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream unused, CUgraph *graph) {
    *graph = stream.captured;
    stream.captured = NULL;
    return *graph ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    graph->users++;
    *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec executable, CUstream unused) {
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream unused) {
    CUgraph graph = (CUgraph)executable;
    for (size_t i = 0; i < graph->count; i++)
        run_node(graph->nodes[i], graph->nodes[i]->operands,
                 GRAPH_NS * (i + 1) / graph->count - GRAPH_NS * i / graph->count);
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    if (!graph || --graph->users)
        return CUDA_SUCCESS;
    for (size_t i = 0; i < graph->count; i++) {
        free(graph->nodes[i]->operands);
        free(graph->nodes[i]);
    }
    free(graph->nodes);
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    return cuGraphDestroy((CUgraph)executable);
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    *event = memory_new(1, sizeof **event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream unused) {
    event->time_ns = stream.time_ns;
    return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream unused, unsigned flags) {
    return cuEventRecord(event, unused);
}

CUresult cuEventSynchronize(CUevent event) {
    return stream.failure;
}

CUresult cuEventElapsedTime(float *span_ms, CUevent start, CUevent end) {
    *span_ms = (float)((double)(end->time_ns - start->time_ns) / 1e6);
    return stream.failure;
}
