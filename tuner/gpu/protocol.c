#include "gpu/protocol.h"

const char *const phase_names[PHASE_COUNT] = {"support", "candidate", "reference", "witness", "waiting", "crowded"};
const char *const cache_mode_names[CACHE_MODE_COUNT] = {"cold", "warm"};
const char *const timer_names[TIMER_KIND_COUNT] = {"cupti", "events"};
