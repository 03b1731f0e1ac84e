/* The state of the running grid, which the scheduler shares with the instructions. */
#ifndef TUNEFORK_EMULATOR_GRID_H
#define TUNEFORK_EMULATOR_GRID_H

#include "base/digest.h"
#include "runtime/fiber.h"
#include "runtime/scheduler.h"

enum { WARP_LIMIT = BLOCK_LIMIT_THREADS / WARP_LANES, BARRIER_COUNT = 16 };

/* Does a warp's operation for all the lanes of `mask`, given what each of them brought. */
typedef void WarpOperation(void *const operands[WARP_LANES], unsigned mask);
/* Is asked while the waiting thread's block is the running one. */
typedef bool Condition(const void *subject);

/* What an asynchronous instruction leaves for the wait to do. */
typedef struct Deferred {
    void (*finish)(const struct Deferred *deferred);
    unsigned group;
    void *to;
    const void *from;
    size_t bytes, read_bytes;
    Digest digest;
} Deferred;

typedef struct {
    Deferred *items;
    size_t count, capacity;
    unsigned open_group;
} DeferredQueue;

typedef struct {
    Fiber *fiber; /* NULL until it starts */
    unsigned poll_count;
    /* Of its latest meeting, wait and barriers. */
    WarpOperation *operation;
    unsigned mask;
    Condition *condition;
    const void *subject;
    int votes;
    unsigned cluster_phase; /* 0 unless it has arrived and not yet waited */
    DeferredQueue queues[EMULATOR_QUEUE_COUNT];
} Thread;

/* Each is a set of lanes. One that is alive is in one of the other sets, and the running lane is ready. */
typedef struct {
    unsigned alive, ready, asleep, waiting, meeting, at_barrier[BARRIER_COUNT];
    void *operands[WARP_LANES];
    Thread threads[WARP_LANES];
} Warp;

typedef struct {
    int arrived, expected, votes;
} Barrier;

/* Bytes on their way to a block's shared memory, where an mbarrier will count them. */
typedef struct {
    unsigned to, barrier;
    void *data;
    size_t bytes;
} Transfer;

typedef struct Block {
    Index index;
    unsigned rank;
    struct Cluster *cluster;
    bool has_started;
    int alive_count;
    Barrier barriers[BARRIER_COUNT];
    Transfer *transfers;
    size_t transfer_count, transfer_capacity;
    unsigned char *saved_shared;
    Warp warps[WARP_LIMIT];
} Block;

/* Without clusters, each block is one. */
typedef struct Cluster {
    Block *blocks;
    int alive_count, arrived;
    unsigned phase; /* of its barrier, from 1 */
} Cluster;

typedef struct {
    unsigned warp_count, cluster_size;
    Block *block;
    Warp *warp;
    unsigned lane;
} Running;

extern Running running;

static inline Thread *running_thread(void) {
    return &running.warp->threads[running.lane];
}

/* Moves the running lane from those that are ready to another set. */
static inline void running_join(unsigned *lanes) {
    running.warp->ready &= ~(1U << running.lane);
    *lanes |= 1U << running.lane;
}

/* Both return when the running thread is chosen again. The second starts again from the first warp in the order. */
void scheduler_give_way(void);
void scheduler_give_way_to_first(void);
void scheduler_wait_until(Condition *condition, const void *subject);

/* Waits until the lanes of `mask` that have not ended bring the same mask and operation, which is then done once. */
void barrier_meet(unsigned mask, WarpOperation *operation, void *operands);
/* For an operation to call with its mask. */
void barrier_need_whole_warp(unsigned mask, const char *instruction);
/* Lets go on whoever waited only for the running thread, which has just ended. */
void barrier_excuse_thread(void);

void deferred_add(EmulatorQueue kind, Deferred deferred);

#endif
