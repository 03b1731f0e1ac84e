/* A plan bound to a workspace: modules loaded, addresses resolved, tensor maps encoded. The driver may refuse it at
 * any point; it then does nothing more, and `refusal` says why. */
#ifndef TUNEFORK_GPU_WORKER_RUNNABLE_H
#define TUNEFORK_GPU_WORKER_RUNNABLE_H

#include "gpu/worker/workspace.h"

typedef struct {
    CUfunction function;
    void **parameters;
    CUdeviceptr symbol;
    int64_t stack_bytes;
    LibraryCall *call;
    size_t algorithm;
} BoundStep;

typedef struct {
    Workspace *workspace;
    const Plan *plan;
    const GuardedBuffer *expected; /* one a tensor; a reference's alone */
    GuardedBuffer *scratch;
    const bool *is_prepared; /* for each of those: see plan_find_prepared */
    CUmodule *modules;
    BoundStep *steps;
    CUgraphExec graph; /* of all the steps that are timed, once captured */
    double occupancy;
    const char *refusal;
    Arena arena;
} Runnable;

/* `binaries` lists a cache file for each unit. The workspace has the scratch memory reserved. */
bool runnable_bind(Runnable *runnable, Workspace *workspace, const Plan *plan, const cJSON *binaries,
                   const GuardedBuffer *expected);
void runnable_release(Runnable *runnable);

/* Queues the steps from `first` up to `end` one by one. */
bool runnable_queue_steps(Runnable *runnable, size_t first, size_t end);
/* Those steps as a graph, which the caller destroys; NULL when refused. They must have run once before. */
CUgraphExec runnable_capture(Runnable *runnable, size_t first, size_t end);
/* Queues the steps that run once. Plans share their scratch memory, so that is due whenever another may have run. */
bool runnable_prepare(Runnable *runnable);
/* Queues the others: as its graph if it has one, which is what is timed, and else step by step. */
bool runnable_queue(Runnable *runnable);

#endif
