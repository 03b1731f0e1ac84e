#include "runtime/scheduler.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "runtime/fiber.h"
#include "runtime/shared_memory.h"

enum { WARP_LIMIT = BLOCK_LIMIT_THREADS / WARP_LANES, BARRIER_COUNT = 16, POLLS_BEFORE_SLEEP = 64 };

typedef struct {
    Fiber *fiber; /* NULL until it starts */
    WarpOperation *operation;
    unsigned mask, polls;
    int votes; /* of the barrier that it last passed */
    CopyQueue copies;
} Thread;

/* A lane that has not ended is in one of the other sets. The running lane is ready. */
typedef struct {
    unsigned alive, ready, asleep, meeting, at_barrier[BARRIER_COUNT];
    void *operands[WARP_LANES];
    Thread threads[WARP_LANES];
} Warp;

typedef struct {
    int arrived, expected, votes;
} Barrier;

typedef struct {
    Index index;
    int alive_count;
    Barrier barriers[BARRIER_COUNT];
    unsigned char *saved_shared;
    Warp warps[WARP_LIMIT];
} Block;

/* Kernels know these by CUDA's types. */
Index threadIdx, blockIdx, blockDim, gridDim;

static struct {
    const Launch *launch;
    Index thread_indices[BLOCK_LIMIT_THREADS];
    unsigned thread_count, warp_count, warp_order[WARP_LIMIT];
    uint64_t block_count, started_count;
    Block *residents;
    size_t resident_capacity;
    Block *block;
    Warp *warp;
    unsigned lane;
    Fiber *fiber;
    LaunchEnd end;
    Error *why;
} now;

static uint64_t volume(Index extent) {
    return (uint64_t)extent.x * extent.y * extent.z;
}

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

static Thread *running_thread(void) {
    return &now.warp->threads[now.lane];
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
    error_prefix(now.why, "thread (%u, %u, %u) of block (%u, %u, %u)", threadIdx.x, threadIdx.y, threadIdx.z,
                 blockIdx.x, blockIdx.y, blockIdx.z);
    abandon(LAUNCH_FAULT);
}

static void start_block(Block *block) {
    block->index = index_in(gridDim, in_order(now.started_count++, now.block_count));
    block->alive_count = (int)now.thread_count;
    memset(block->barriers, 0, sizeof block->barriers);
    for (unsigned i = 0; i < now.warp_count; i++) {
        unsigned lanes = now.thread_count - i * WARP_LANES;
        block->warps[i].alive = block->warps[i].ready = lanes < WARP_LANES ? (1U << lanes) - 1 : ~0U;
    }
    shared_poison();
}

static void wake_sleepers(Block *block) {
    unsigned woken = 0;
    for (Warp *warp = block->warps; warp < block->warps + now.warp_count; warp++) {
        woken |= warp->ready = warp->asleep;
        warp->asleep = 0;
    }
    if (woken)
        return;
    error_format(now.why, STATUS_NO_RESULT, "the %d threads left in block (%u, %u, %u) all wait for each other",
                 block->alive_count, block->index.x, block->index.y, block->index.z);
    abandon(LAUNCH_DEADLOCK);
}

/* When no thread of the running block is ready. False once the grid has ended. */
static bool change_block(void) {
    size_t count = now.launch->resident_blocks, place = (size_t)(now.block - now.residents);
    bool has_ended = !now.block->alive_count;
    if (now.launch->dynamic_shared_bytes)
        shared_check_guard();
    for (size_t step = !has_ended; step <= count; step++) {
        Block *next = &now.residents[(place + step) % count];
        if (!next->alive_count && now.started_count == now.block_count)
            continue;
        if (!has_ended && next != now.block)
            shared_save(&now.block->saved_shared);
        if (next->alive_count && next != now.block)
            shared_restore(next->saved_shared);
        if (next->alive_count)
            wake_sleepers(next);
        else
            start_block(next);
        now.block = next;
        blockIdx = next->index;
        return true;
    }
    return false;
}

static bool choose_first_ready_warp(void) {
    for (unsigned turn = 0; turn < now.warp_count; turn++) {
        now.warp = &now.block->warps[now.warp_order[turn]];
        if (now.warp->ready)
            return true;
    }
    return false;
}

/* False once the grid has ended. */
static bool choose_thread(void) {
    if (!now.warp->ready && !choose_first_ready_warp() && !(change_block() && choose_first_ready_warp()))
        return false;
    unsigned ready = now.warp->ready;
    now.lane = now.launch->order == ORDER_DESCENDING ? WARP_LANES - 1 - __builtin_clz(ready) : __builtin_ctz(ready);
    threadIdx = now.thread_indices[(now.warp - now.block->warps) * WARP_LANES + now.lane];
    return true;
}

static void complete_meeting(Warp *warp, const Thread *member) {
    unsigned lanes = member->mask & warp->alive;
    if (lanes & ~warp->meeting)
        return;
    for (unsigned rest = lanes; rest; rest &= rest - 1) {
        const Thread *other = &warp->threads[__builtin_ctz(rest)];
        if (other->mask != member->mask || other->operation != member->operation)
            return;
    }
    member->operation(warp->operands, lanes);
    warp->meeting &= ~lanes;
    warp->ready |= lanes;
}

static void complete_barrier(int id) {
    Barrier *barrier = &now.block->barriers[id];
    if (barrier->arrived < (barrier->expected ? barrier->expected : now.block->alive_count))
        return;
    for (Warp *warp = now.block->warps; warp < now.block->warps + now.warp_count; warp++) {
        for (unsigned rest = warp->at_barrier[id]; rest; rest &= rest - 1)
            warp->threads[__builtin_ctz(rest)].votes = barrier->votes;
        warp->ready |= warp->at_barrier[id];
        warp->at_barrier[id] = 0;
    }
    *barrier = (Barrier){0};
}

/* Nobody waits for a thread that has ended, and the copies that it did not wait for never land. */
static void end_thread(void) {
    Warp *warp = now.warp;
    Thread *thread = running_thread();
    thread->fiber = NULL;
    thread->polls = thread->copies.count = 0;
    warp->alive &= ~(1U << now.lane);
    warp->ready &= warp->alive;
    now.block->alive_count--;
    for (unsigned rest = warp->meeting; rest && !warp->ready; rest &= rest - 1)
        complete_meeting(warp, &warp->threads[__builtin_ctz(rest)]);
    if (now.block->barriers[0].arrived)
        complete_barrier(0);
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

/* Returns when the running thread is chosen again. */
static void give_way(void) {
    choose_thread();
    Fiber *next = running_thread()->fiber;
    if (next != now.fiber)
        switch_to(next ? next : fiber_take(run_threads));
}

static void join(unsigned *lanes) {
    now.warp->ready &= ~(1U << now.lane);
    *lanes |= 1U << now.lane;
}

void scheduler_meet(unsigned mask, WarpOperation *operation, void *operands) {
    Thread *thread = running_thread();
    if (!(mask >> now.lane & 1))
        emulator_fault("the mask 0x%08x of a warp's operation leaves out the lane that calls it", mask);
    thread->mask = mask;
    thread->operation = operation;
    now.warp->operands[now.lane] = operands;
    join(&now.warp->meeting);
    complete_meeting(now.warp, thread);
    give_way();
}

static Barrier *arrive(int id, int threads) {
    if (id < 0 || id >= BARRIER_COUNT || threads % WARP_LANES)
        emulator_fault("there is no barrier %d for %d threads", id, threads);
    Barrier *barrier = &now.block->barriers[id];
    if (barrier->arrived++ && barrier->expected != threads)
        emulator_fault("threads disagree on how many barrier %d is for", id);
    barrier->expected = threads;
    return barrier;
}

int emulator_barrier(int id, int threads, bool predicate) {
    arrive(id, threads)->votes += predicate;
    join(&now.warp->at_barrier[id]);
    complete_barrier(id);
    /* The last warp to arrive is not to be the first to leave. */
    if (!now.block->barriers[id].arrived)
        choose_first_ready_warp();
    give_way();
    return running_thread()->votes;
}

void emulator_barrier_arrive(int id, int threads) {
    /* A GPU counts whole warps, so no lane may arrive twice before the others have once. */
    emulator_sync_warp(~0U);
    arrive(id, threads);
    complete_barrier(id);
}

void emulator_sleep(void) {
    join(&now.warp->asleep);
    give_way();
}

void emulator_poll(void) {
    if (++running_thread()->polls % POLLS_BEFORE_SLEEP == 0)
        emulator_sleep();
}

long long emulator_clock(void) {
    static long long cycles;
    return cycles += 1024;
}

int emulator_lane(void) {
    return (int)now.lane;
}

CopyQueue *scheduler_copy_queue(void) {
    return &running_thread()->copies;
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

static void reserve_residents(size_t count) {
    if (count <= now.resident_capacity)
        return;
    now.residents = memory_resize(now.residents, count, sizeof(Block));
    memset(now.residents + now.resident_capacity, 0, (count - now.resident_capacity) * sizeof(Block));
    now.resident_capacity = count;
}

LaunchEnd scheduler_run(const Launch *launch, Error *why) {
    if (!now.fiber)
        catch_signals();
    now.fiber = fiber_of_host();
    now.launch = launch;
    now.why = why;
    now.thread_count = (unsigned)volume(launch->block);
    now.warp_count = (now.thread_count + WARP_LANES - 1) / WARP_LANES;
    now.block_count = volume(launch->grid);
    now.started_count = 0;
    blockDim = launch->block;
    gridDim = launch->grid;
    for (unsigned i = 0; i < now.thread_count; i++)
        now.thread_indices[i] = index_in(blockDim, i);
    for (unsigned turn = 0; turn < now.warp_count; turn++)
        now.warp_order[turn] = (unsigned)in_order(turn, now.warp_count);
    reserve_residents(launch->resident_blocks);
    shared_lay_out(launch->module, launch->dynamic_shared_bytes);
    now.block = now.residents;
    now.warp = now.block->warps;
    choose_thread();
    switch_to(fiber_take(run_threads));
    return now.end;
}
