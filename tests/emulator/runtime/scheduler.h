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

/* Of blocks, warps and lanes. A race shows in at least one of the first two. */
typedef enum { ORDER_ASCENDING, ORDER_DESCENDING, ORDER_SCATTERED, ORDER_COUNT } Order;

typedef struct {
    const Module *module;
    const EmulatorKernel *kernel;
    const void *const *arguments;
    Index grid, block;
    size_t dynamic_shared_bytes;
    size_t resident_blocks; /* how many may have started and not ended */
    Order order;
} Launch;

typedef enum { LAUNCH_DONE, LAUNCH_FAULT, LAUNCH_DEADLOCK } LaunchEnd;

/* After any end but the first, `why` is filled in and nothing more may be run. */
LaunchEnd scheduler_run(const Launch *launch, Error *why);

/* For the instructions, which run on a kernel's thread. */

/* Does a warp's operation for all the lanes of `mask`, given what each of them brought. */
typedef void WarpOperation(void *const operands[WARP_LANES], unsigned mask);
/* Waits until the lanes of `mask` that have not ended bring the same mask and operation, which is then done once. */
void scheduler_meet(unsigned mask, WarpOperation *operation, void *operands);

typedef struct {
    void *to;
    const void *from;
    int bytes, read_bytes;
    unsigned group;
} AsyncCopy;

typedef struct {
    AsyncCopy *copies;
    size_t count, capacity;
    unsigned open_group;
} CopyQueue;

/* The running thread's. */
CopyQueue *scheduler_copy_queue(void);

#endif
