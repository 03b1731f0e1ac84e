/* The one stream. What is submitted runs at once, unless a graph is being captured. */
#ifndef TUNEFORK_EMULATOR_STREAM_H
#define TUNEFORK_EMULATOR_STREAM_H

#include <cuda.h>
#include <stdint.h>

/* Calls `run` on a copy of the `bytes` at `operands`, now or at each launch of the graph. `name` is a kernel's, or
 * another that is as lasting. */
CUresult stream_submit(const char *name, void (*run)(const void *operands), const void *operands, size_t bytes);
/* What is submitted next takes the place of a graph's node, whose present operands this returns. */
void *stream_update(CUgraphNode node);
/* As after a fault on a GPU, nothing more runs, and every wait fails with `result`, which `meaning` then describes. */
void stream_fail(CUresult result, const char *meaning);
/* NULL unless the stream has failed with that result. */
const char *stream_failure_meaning(CUresult result);
/* How many times the stream has been waited for. */
uint64_t stream_wait_count(void);

#endif
