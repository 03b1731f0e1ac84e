/* Launches that write a module's variables take turns on the GPU. */
#ifndef LAUNCHER_TURNS_H
#define LAUNCHER_TURNS_H

#include "runtime/steps.h"

static inline void launcher_lock(launcher_turns *turns) {
    while (__atomic_exchange_n(&turns->locked, 1, __ATOMIC_ACQUIRE))
        continue;
}

static inline void launcher_unlock(launcher_turns *turns) {
    __atomic_store_n(&turns->locked, 0, __ATOMIC_RELEASE);
}

/* `last` gets the nodes that the stream's next one will follow. All but `status` may be NULL. */
static inline CUresult launcher_read_capture(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                             const CUgraphNode **last, size_t *last_count) {
#if CUDA_VERSION >= 13000
    const CUgraphEdgeData *edges = NULL; /* the driver refuses a query that might lose them */
    return cuStreamGetCaptureInfo(stream, status, id, NULL, last, last ? &edges : NULL, last_count);
#else
    return cuStreamGetCaptureInfo(stream, status, id, NULL, last, last_count);
#endif
}

/* `finished` orders this after every earlier launch and replay; in a graph it becomes a pair of event nodes. Those do
 * not order two branches of one capture, which `captured` does. */
static inline CUresult launcher_queue_in_turn(const launcher_call *call, int64_t first, launcher_turns *turns,
                                              CUstream stream) {
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    cuuint64_t id = 0;
    CUresult result = launcher_read_capture(stream, &status, &id, NULL, NULL);
    int capturing = status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (result == CUDA_SUCCESS && capturing && id == turns->capture_id)
        result = cuStreamWaitEvent(stream, turns->captured, CU_EVENT_WAIT_DEFAULT);
    if (result == CUDA_SUCCESS)
        result = cuStreamWaitEvent(stream, turns->finished, capturing ? CU_EVENT_WAIT_EXTERNAL : CU_EVENT_WAIT_DEFAULT);
    if (result != CUDA_SUCCESS)
        return result;
    result = launcher_queue_steps(call, first, call->variant->step_count, stream);
    CUresult recorded =
        cuEventRecordWithFlags(turns->finished, stream, capturing ? CU_EVENT_RECORD_EXTERNAL : CU_EVENT_RECORD_DEFAULT);
    if (recorded == CUDA_SUCCESS && capturing) {
        recorded = cuEventRecordWithFlags(turns->captured, stream, CU_EVENT_RECORD_DEFAULT);
        turns->capture_id = id;
    }
    return result == CUDA_SUCCESS ? recorded : result;
}

/* The steps from `first` on, in turn if the variant needs that. */
static inline CUresult launcher_queue(const launcher_call *call, int64_t first, launcher_turns *turns,
                                      CUstream stream) {
    if (!call->variant->takes_turns)
        return launcher_queue_steps(call, first, call->variant->step_count, stream);
    launcher_lock(turns);
    CUresult result = launcher_queue_in_turn(call, first, turns, stream);
    launcher_unlock(turns);
    return result;
}

/* A wait is for the event's latest record, so a replay queued between another turn's wait and its record would run
 * beside that turn. Only the lock keeps it out. */
static inline CUresult launcher_replay(launcher_handle *handle, CUgraphExec graph, CUstream stream) {
    if (!handle)
        return CUDA_ERROR_INVALID_VALUE;
    if (!handle->turns.finished)
        return cuGraphLaunch(graph, stream);
    launcher_lock(&handle->turns);
    CUresult result = cuGraphLaunch(graph, stream);
    launcher_unlock(&handle->turns);
    return result;
}

#endif
