/* The worker's one call for hardware counters. */
#include "gpu/worker/counters.h"

cJSON *counters_profile(Oracle *oracle, CacheMode cache, const cJSON *request) {
    gpu_fail(oracle->workspace->gpu, STATUS_ENVIRONMENT, "the emulator has no hardware counters");
}
