/* The builds of one request, bound to the workspace, with their timing samples. */
#ifndef TUNEFORK_GPU_WORKER_ENTRIES_H
#define TUNEFORK_GPU_WORKER_ENTRIES_H

#include "gpu/worker/timer.h"
#include "gpu/worker/validate.h"

typedef struct {
    Candidate candidate;
    const cJSON *binaries;
    bool is_baseline, is_disturbed;
    double *samples_ns;
    size_t sample_count, sample_capacity;
    /* The same plan, loaded again at other addresses. */
    Runnable *copies;
    size_t copy_count, turn_count;
} Entry;

/* `first` is a build, followed by the others in its list. An entry that cannot be bound gets its outcome. */
Entry *entries_bind(Workspace *workspace, const cJSON *first, size_t count);
void entries_release(Entry *entries, size_t count);

/* For timing `graph`, which holds the steps from `first` up to `end`, on the first input set. It queues what the
 * candidate prepares. */
Timed candidate_timed(Oracle *oracle, Candidate *candidate, CUgraphExec graph, size_t first, size_t end);
/* Of a graph of the whole plan. */
Timed candidate_timed_whole(Oracle *oracle, Candidate *candidate, CUgraphExec graph);
/* Gives its runnable a graph. It must have run once. */
void entry_capture(Entry *entry);
/* The graph for a captured entry's next turn: its own, then one copy after another. */
CUgraphExec entry_next_placement(Entry *entry);
cJSON *entry_encode(Entry *entry);

#endif
