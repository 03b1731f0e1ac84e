#include "runtime/scheduler.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/grid.h"
#include "runtime/shared_memory.h"

enum { POLLS_BEFORE_SLEEP = 64 };

/* Kernels know these by CUDA's types. */
Index threadIdx, blockIdx, blockDim, gridDim;
Running running;

static struct {
    const Launch *launch;
    Index thread_indices[BLOCK_LIMIT_THREADS];
    unsigned warp_order[WARP_LIMIT];
    uint64_t started_clusters;
    Block *blocks;
    Cluster *clusters;
    size_t block_count, capacity;
    Fiber *fiber;
    LaunchEnd end;
    Error *why;
} now;

static Index index_in(Index extent, uint64_t place) {
    return (Index){place % extent.x, place / extent.x % extent.y, place / extent.x / extent.y};
}

/* Which of `count` things has this turn. */
static uint64_t in_order(uint64_t turn, uint64_t count) {
    static const uint64_t LARGE_PRIME = 2654435761;
    Order order = now.launch->order;
    return order == ORDER_ASCENDING    ? turn
           : order == ORDER_DESCENDING ? count - 1 - turn
                                       : (turn * LARGE_PRIME + count / 2) % count;
}

static void switch_to(Fiber *fiber) {
    Fiber *from = now.fiber;
    now.fiber = fiber;
    fiber_switch(from, fiber);
}

static _Noreturn void abandon(LaunchEnd end) {
    now.end = end;
    switch_to(fiber_of_host());
    __builtin_unreachable();
}

void emulator_fault(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(now.why->message, sizeof now.why->message, format, arguments);
    va_end(arguments);
    error_prefix(now.why, "%s, thread (%u, %u, %u) of block (%u, %u, %u)", now.launch->kernel->name, threadIdx.x,
                 threadIdx.y, threadIdx.z, blockIdx.x, blockIdx.y, blockIdx.z);
    abandon(LAUNCH_FAULT);
}

/* False unless its last tenant has ended and another is to come. */
static bool start_cluster(Cluster *cluster) {
    Index size = now.launch->cluster, extent = {gridDim.x / size.x, gridDim.y / size.y, gridDim.z / size.z};
    if (cluster->alive_count || now.started_clusters == index_volume(extent))
        return false;
    Index index = index_in(extent, in_order(now.started_clusters++, index_volume(extent)));
    unsigned thread_count = (unsigned)index_volume(blockDim);
    cluster->alive_count = (int)(thread_count * running.cluster_size);
    cluster->arrived = 0;
    cluster->phase = 1;
    for (unsigned turn = 0; turn < running.cluster_size; turn++) {
        Block *block = &cluster->blocks[turn];
        block->rank = (unsigned)in_order(turn, running.cluster_size);
        Index inner = index_in(size, block->rank);
        block->index = (Index){index.x * size.x + inner.x, index.y * size.y + inner.y, index.z * size.z + inner.z};
        block->has_started = false;
        block->alive_count = (int)thread_count;
        memset(block->barriers, 0, sizeof block->barriers);
        for (unsigned i = 0, lanes = thread_count; i < running.warp_count; i++, lanes -= WARP_LANES)
            block->warps[i].alive = block->warps[i].ready = lanes < WARP_LANES ? (1U << lanes) - 1 : ~0U;
    }
    return true;
}

static void enter_block(Block *next) {
    Block *last = running.block;
    if (last != next && last->has_started && last->alive_count)
        shared_save(&last->saved_shared);
    if (!next->has_started)
        shared_poison();
    else if (last != next)
        shared_restore(next->saved_shared);
    next->has_started = true;
    running.block = next;
    blockIdx = next->index;
}

/* Returns whether any thread of the running block is ready now. */
static bool wake_threads(bool also_sleepers) {
    unsigned ready = 0;
    for (Warp *warp = running.block->warps; warp < running.block->warps + running.warp_count; warp++) {
        for (unsigned rest = warp->waiting; rest; rest &= rest - 1) {
            const Thread *thread = &warp->threads[__builtin_ctz(rest)];
            warp->ready |= thread->condition(thread->subject) ? rest & -rest : 0;
        }
        warp->ready |= also_sleepers ? warp->asleep : 0;
        warp->waiting &= ~warp->ready;
        warp->asleep &= ~warp->ready;
        ready |= warp->ready;
    }
    return ready;
}

/* When no thread of the running block is ready. False once the grid has ended. */
static bool choose_block(void) {
    size_t place = (size_t)(running.block - now.blocks);
    bool has_ended = !running.block->alive_count;
    if (now.launch->dynamic_shared_bytes)
        shared_check_guard();
    if (has_ended && running.block->transfer_count)
        emulator_fault("the block ended before a copy to its shared memory was waited for");
    if (!has_ended && wake_threads(false))
        return true;
    for (size_t step = !has_ended; step <= now.block_count; step++) {
        Block *next = &now.blocks[(place + step) % now.block_count];
        if (next->alive_count || start_cluster(next->cluster)) {
            enter_block(next);
            if (wake_threads(true))
                return true;
        }
    }
    if (!running.block->alive_count)
        return false;
    error_format(now.why, STATUS_NO_RESULT, "%s, block (%u, %u, %u): %d threads wait for what will never come",
                 now.launch->kernel->name, blockIdx.x, blockIdx.y, blockIdx.z, running.block->alive_count);
    abandon(LAUNCH_DEADLOCK);
}

static bool choose_first_ready_warp(void) {
    for (unsigned turn = 0; turn < running.warp_count; turn++) {
        running.warp = &running.block->warps[now.warp_order[turn]];
        if (running.warp->ready)
            return true;
    }
    return false;
}

/* False once the grid has ended. */
static bool choose_thread(void) {
    if (!running.warp->ready && !choose_first_ready_warp() && !(choose_block() && choose_first_ready_warp()))
        return false;
    unsigned ready = running.warp->ready;
    running.lane = now.launch->order == ORDER_DESCENDING ? WARP_LANES - 1 - __builtin_clz(ready) : __builtin_ctz(ready);
    threadIdx = now.thread_indices[(running.warp - running.block->warps) * WARP_LANES + running.lane];
    return true;
}

static void end_thread(void) {
    Thread *thread = running_thread();
    if (thread->queues[EMULATOR_STORES].count || thread->queues[EMULATOR_PRODUCTS].count)
        emulator_fault("it ended before its TMA store or wgmma was waited for");
    thread->fiber = NULL;
    thread->poll_count = thread->queues[EMULATOR_COPIES].count = 0;
    running.warp->alive &= ~(1U << running.lane);
    running.warp->ready &= running.warp->alive;
    running.block->alive_count--;
    running.block->cluster->alive_count--;
    barrier_excuse_thread();
}

/* Each fiber's whole life. It runs one thread after another, and steps aside for one that has a fiber already. */
static void run_threads(void) {
    for (;;) {
        running_thread()->fiber = now.fiber;
        now.launch->kernel->run(now.launch->arguments);
        end_thread();
        Fiber *next = choose_thread() ? running_thread()->fiber : fiber_of_host();
        if (next) {
            fiber_release(now.fiber);
            switch_to(next);
        }
    }
}

void scheduler_give_way(void) {
    choose_thread();
    Fiber *next = running_thread()->fiber;
    if (next != now.fiber)
        switch_to(next ? next : fiber_take(run_threads));
}

void scheduler_give_way_to_first(void) {
    choose_first_ready_warp();
    scheduler_give_way();
}

void scheduler_wait_until(Condition *condition, const void *subject) {
    if (condition(subject))
        return;
    running_thread()->condition = condition;
    running_thread()->subject = subject;
    running_join(&running.warp->waiting);
    scheduler_give_way();
}

void emulator_sleep(void) {
    running_join(&running.warp->asleep);
    scheduler_give_way();
}

void emulator_poll(void) {
    if (++running_thread()->poll_count % POLLS_BEFORE_SLEEP == 0)
        emulator_sleep();
}

long long emulator_clock(void) {
    static long long cycles;
    return cycles += 1024;
}

int emulator_lane(void) {
    return (int)running.lane;
}

/* Kernels are compiled to trap at a misaligned access. */
static void take_signal(int number) {
    if (now.fiber != fiber_of_host())
        emulator_fault(number == SIGFPE                        ? "an integer was divided by zero"
                       : number == SIGILL || number == SIGTRAP ? "misaligned address"
                                                               : "an illegal memory access");
    signal(number, SIG_DFL);
}

static void catch_signals(void) {
    static char stack[1 << 16];
    static const int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
    sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaction(numbers[i], &(struct sigaction){.sa_handler = take_signal, .sa_flags = SA_ONSTACK | SA_NODEFER},
                  NULL);
}

static void place_clusters(size_t cluster_count) {
    now.block_count = cluster_count * running.cluster_size;
    if (now.block_count > now.capacity) {
        now.blocks = memory_resize(now.blocks, now.block_count, sizeof(Block));
        now.clusters = memory_resize(now.clusters, now.block_count, sizeof(Cluster));
        memset(now.blocks + now.capacity, 0, (now.block_count - now.capacity) * sizeof(Block));
        memset(now.clusters + now.capacity, 0, (now.block_count - now.capacity) * sizeof(Cluster));
        now.capacity = now.block_count;
    }
    for (size_t i = 0; i < now.block_count; i++) {
        now.blocks[i].cluster = &now.clusters[i / running.cluster_size];
        now.blocks[i].cluster->blocks = &now.blocks[i - i % running.cluster_size];
    }
}

LaunchEnd scheduler_run(const Launch *launch, Error *why) {
    if (!now.fiber)
        catch_signals();
    now.fiber = fiber_of_host();
    now.launch = launch;
    now.why = why;
    now.started_clusters = 0;
    blockDim = launch->block;
    gridDim = launch->grid;
    running.cluster_size = (unsigned)index_volume(launch->cluster);
    running.warp_count = (unsigned)(index_volume(blockDim) + WARP_LANES - 1) / WARP_LANES;
    for (unsigned i = 0; i < index_volume(blockDim); i++)
        now.thread_indices[i] = index_in(blockDim, i);
    for (unsigned turn = 0; turn < running.warp_count; turn++)
        now.warp_order[turn] = (unsigned)in_order(turn, running.warp_count);
    place_clusters(launch->resident_clusters);
    shared_lay_out(launch->module, launch->dynamic_shared_bytes);
    running.block = now.blocks;
    running.warp = running.block->warps;
    choose_thread();
    switch_to(fiber_take(run_threads));
    return now.end;
}
