/* Hardware counters over one run of a whole plan, through CUPTI's range profiler. It may need several passes; each
 * starts from the same tensors and the same state of L2. */
#ifndef TUNEFORK_GPU_WORKER_COUNTERS_H
#define TUNEFORK_GPU_WORKER_COUNTERS_H

#include "gpu/worker/oracle.h"

/* Answers a "profile" request, in a bare worker: the profiler may not share a process with tracing. */
cJSON *counters_profile(Oracle *oracle, CacheMode cache, const cJSON *request);

#endif
