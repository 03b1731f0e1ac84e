/* What the tuner knows of a GPU: its limits, which rule plans out before they are compiled, and its peak rates. */
#ifndef TUNEFORK_MODEL_DEVICE_H
#define TUNEFORK_MODEL_DEVICE_H

#include "model/plan.h"

typedef struct {
    char name[128];
    int64_t arch; /* 90 for sm_90 */
    int64_t sm_count, warp_size, max_threads_per_block, max_threads_per_sm, registers_per_sm;
    int64_t max_shared_bytes; /* a block's, with the opt-in */
    int64_t shared_bytes_per_sm, l2_bytes, memory_bytes;
    int64_t clock_khz, memory_bytes_per_second; /* peaks */
} Device;

cJSON *device_encode(const Device *device);
void device_decode(Decoder *decoder, const cJSON *json, Device *device);
/* A common GPU of an architecture written as "sm_90", "sm_90a" or "90", for commands that run without one. */
bool device_typical(const char *arch_name, Device *device, Error *error);
/* One of any architecture, with the limits of the nearest earlier one that has a typical GPU. */
Device device_resembling(int64_t arch);
/* What to compile for: "sm_80", or "sm_90a" with the architecture's own instructions. */
Label device_target(const Device *device);

/* Appends the limit that the plan breaks, if it breaks one that needs no compile to see. */
bool device_accepts(const Device *device, const Plan *plan, Text *why);
/* The roofline: the longer of moving the bytes and doing the arithmetic at peak rates. 0 when no work is stated. */
double device_floor_ns(const Device *device, const Work *work);
/* A span shorter than this cannot be real, even with the L2 cache's help. */
double device_impossible_ns(const Device *device, const Work *work);

#endif
