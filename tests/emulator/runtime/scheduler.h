/* Runs a grid, one thread at a time, in an order that is as unkind as CUDA allows.
 *
 * A lane runs until it must wait, and a warp until none of its lanes can go on, so whatever is not synchronised happens
 * as far apart as it can. A block runs until all its threads wait or sleep; only then does another start beside it.
 * A thread gets a stack of its own only once it waits. */
#ifndef TUNEFORK_EMULATOR_SCHEDULER_H
#define TUNEFORK_EMULATOR_SCHEDULER_H

#include "runtime/module.h"

enum { WARP_LANES = 32, BLOCK_LIMIT_THREADS = 1024 };

typedef struct {
    unsigned x, y, z;
} Index;

static inline uint64_t index_volume(Index extent) {
    return (uint64_t)extent.x * extent.y * extent.z;
}

/* Of blocks, warps and lanes. Any two of them run one way round in the first, and the other way in the second. */
typedef enum { ORDER_ASCENDING, ORDER_DESCENDING, ORDER_SCATTERED, ORDER_COUNT } Order;

typedef struct {
    const Module *module;
    const EmulatorKernel *kernel;
    const void *const *arguments;
    Index grid, cluster, block;
    size_t dynamic_shared_bytes;
    size_t resident_clusters; /* how many may have started and not ended */
    Order order;
} Launch;

typedef enum { LAUNCH_DONE, LAUNCH_FAULT, LAUNCH_DEADLOCK } LaunchEnd;

/* After any end but the first, `why` is filled in and nothing more may be run. */
LaunchEnd scheduler_run(const Launch *launch, Error *why);

#endif
