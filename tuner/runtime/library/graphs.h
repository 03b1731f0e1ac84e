/* Long plans as CUDA graphs. When addresses change, only the nodes that use them are updated. */
#ifndef TUNEFORK_RUNTIME_LIBRARY_GRAPHS_H
#define TUNEFORK_RUNTIME_LIBRARY_GRAPHS_H

#include <stdbool.h>

#include "runtime/turns.h"

/* Each stream has its own, and several models may take turns. */
enum { MOST_GRAPHS = 8 };

typedef struct {
    int64_t first_step;
    CUstream stream; /* launches of one executable would wait for each other across streams */
    CUgraph graph;
    CUgraphExec executable;
    CUgraphNode *nodes; /* by step */
    uint64_t *bases;    /* that the executable has now */
} Graph;

/* Of one variant at one shape. Zeroed, it has none. */
typedef struct {
    Graph graphs[MOST_GRAPHS];
    size_t count, next_reused;
    bool has_run, has_failed;
    uint64_t *users; /* of each base; there once there is a graph */
} Graphs;

/* Queues the call's steps from `first_step` on as a graph. False if it has queued nothing, and they are to go one by
 * one, as they do for good after the driver has refused anything. `context` is the current one. */
bool graphs_replay(Graphs *graphs, const launcher_call *call, int64_t first_step, CUcontext context, CUstream stream);
void graphs_free(Graphs *graphs);

#endif
