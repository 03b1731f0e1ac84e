/* Where the lanes of a warp, the threads of a block and those of a cluster wait for each other. */
#include "runtime/grid.h"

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

void barrier_meet(unsigned mask, WarpOperation *operation, void *operands) {
    Thread *thread = running_thread();
    if (!(mask >> running.lane & 1))
        emulator_fault("the mask 0x%08x of a warp's operation leaves out the lane that calls it", mask);
    thread->mask = mask;
    thread->operation = operation;
    running.warp->operands[running.lane] = operands;
    running_join(&running.warp->meeting);
    complete_meeting(running.warp, thread);
    scheduler_give_way();
}

void barrier_need_whole_warp(unsigned mask, const char *instruction) {
    if (mask != ~0U)
        emulator_fault("%s in a warp that has only the lanes 0x%08x", instruction, mask);
}

static void complete_barrier(int id) {
    Block *block = running.block;
    Barrier *barrier = &block->barriers[id];
    if (barrier->arrived < (barrier->expected ? barrier->expected : block->alive_count))
        return;
    for (Warp *warp = block->warps; warp < block->warps + running.warp_count; warp++) {
        for (unsigned rest = warp->at_barrier[id]; rest; rest &= rest - 1)
            warp->threads[__builtin_ctz(rest)].votes = barrier->votes;
        warp->ready |= warp->at_barrier[id];
        warp->at_barrier[id] = 0;
    }
    *barrier = (Barrier){0};
}

static Barrier *arrive(int id, int threads) {
    if (id < 0 || id >= BARRIER_COUNT || threads % WARP_LANES)
        emulator_fault("there is no barrier %d for %d threads", id, threads);
    Barrier *barrier = &running.block->barriers[id];
    if (barrier->arrived++ && barrier->expected != threads)
        emulator_fault("threads disagree on how many barrier %d is for", id);
    barrier->expected = threads;
    return barrier;
}

int emulator_barrier(int id, int threads, bool predicate) {
    Barrier *barrier = arrive(id, threads);
    barrier->votes += predicate;
    running_join(&running.warp->at_barrier[id]);
    complete_barrier(id);
    /* The last warp to arrive is not to be the first to leave. */
    if (barrier->arrived)
        scheduler_give_way();
    else
        scheduler_give_way_to_first();
    return running_thread()->votes;
}

void emulator_barrier_arrive(int id, int threads) {
    /* A GPU counts whole warps, so no lane may arrive twice before the others have once. */
    emulator_sync_warp(~0U);
    arrive(id, threads);
    complete_barrier(id);
}

static void complete_cluster_phase(Cluster *cluster) {
    if (cluster->arrived < cluster->alive_count)
        return;
    cluster->arrived = 0;
    cluster->phase++;
}

void emulator_cluster_arrive(void) {
    Cluster *cluster = running.block->cluster;
    if (running_thread()->cluster_phase)
        emulator_fault("it arrives at the cluster's barrier twice without waiting");
    running_thread()->cluster_phase = cluster->phase;
    cluster->arrived++;
    complete_cluster_phase(cluster);
}

static bool cluster_phase_has_ended(const void *thread) {
    return running.block->cluster->phase > ((const Thread *)thread)->cluster_phase;
}

void emulator_cluster_wait(void) {
    if (!running_thread()->cluster_phase)
        emulator_fault("it waits at the cluster's barrier without having arrived");
    scheduler_wait_until(cluster_phase_has_ended, running_thread());
    running_thread()->cluster_phase = 0;
}

void barrier_excuse_thread(void) {
    Warp *warp = running.warp;
    for (unsigned rest = warp->meeting; rest; rest &= (rest - 1) & warp->meeting)
        complete_meeting(warp, &warp->threads[__builtin_ctz(rest)]);
    if (running.block->barriers[0].arrived)
        complete_barrier(0);
    Cluster *cluster = running.block->cluster;
    cluster->arrived -= running_thread()->cluster_phase == cluster->phase;
    running_thread()->cluster_phase = 0;
    complete_cluster_phase(cluster);
}
