// Rings of operands that TMA fills for a persistent block, and the turns of the warpgroups that multiply them.
#pragma once

#include "common/dependent_launch.cuh"
#include "common/opaque.cuh"
#include "common/tma.cuh"
#include "common/warp.cuh"
#include "common/wgmma.cuh"
#include "gemm/persistent.cuh"

// Returns the block's dynamic shared memory, once one thread of the opening warp has called open(storage) to set up its
// barriers, in every block of the cluster. The next launch may then start; the previous one may still run.
template <typename Storage, typename Open>
__device__ __forceinline__ Storage &start_block(bool is_opening_warp, Open open) {
    extern __shared__ __align__(1024) u8 shared[];
    // Held in a register: nvcc would otherwise derive it from a slow special register again in each step.
    u32 base = shared_address(shared);
    make_opaque(base);
    Storage &storage = *static_cast<Storage *>(__cvta_shared_to_generic(base));
    if (is_opening_warp && elect_one()) {
        open(storage);
        mbarrier_publish();
    }
    start_next_launch();
    __syncthreads();
    if constexpr (MULTICAST > 1) {
        cluster_arrive_relaxed();
        cluster_wait();
    }
    return storage;
}

// Loads a box into each of Blocks blocks.
template <int Blocks, typename... Coordinates>
__device__ __forceinline__ void load_into(void *to, const TensorMap &map, Mbarrier &full, Coordinates... at) {
    if constexpr (Blocks == 1)
        tma_load(to, map, full, at...);
    else
        tma_multicast(to, map, full, (1 << Blocks) - 1, at...);
}

// The same from one matrix of a stack. Without a batch, a map has two dimensions.
template <int Blocks = 1>
__device__ __forceinline__ void load_box(void *to, const TensorMap &map, Mbarrier &full, int x, int y, int matrix) {
    if constexpr (BATCHES == 1)
        load_into<Blocks>(to, map, full, x, y);
    else
        load_into<Blocks>(to, map, full, x, y, matrix);
}

// Two warpgroups that use the tensor cores by turns. The first has the first turn.
struct Turns {
    static constexpr int THREADS = 2 * WARPGROUP_SIZE;

    const int own; // the thread's warpgroup

    __device__ __forceinline__ void wait() const {
        named_barrier_sync(1 + own, THREADS);
    }

    __device__ __forceinline__ void pass() const {
        named_barrier_arrive(2 - own, THREADS);
    }

    __device__ __forceinline__ void open() const {
        if (own == 1)
            pass();
    }

    // Takes the turn that was passed last.
    __device__ __forceinline__ void close(int next) const {
        if (own == next)
            wait();
    }
};

// The barriers of Stages buffers, whose loads reach Blocks blocks of the cluster.
template <int Stages, int Blocks = 1> struct Ring {
    using Position = RingPosition<Stages>;

    Mbarrier full[Stages], empty[Stages];

    __device__ __forceinline__ void init(int reading_warps, int loaders = 1) {
        for (int stage = 0; stage < Stages; ++stage) {
            full[stage].init(loaders);
            empty[stage].init(reading_warps * Blocks);
        }
    }

    // Waits until the stage is free, and returns the barrier for its loads.
    __device__ __forceinline__ Mbarrier &claim(const Position &at, u32 bytes) {
        empty[at.stage].wait(at.parity ^ 1);
        full[at.stage].arrive_expecting(bytes);
        return full[at.stage];
    }

    // Other blocks still arrive at these barriers, so the loader must outlast their last release.
    __device__ __forceinline__ void outlast_readers(Position at) {
#pragma unroll 1
        for (int stage = 0; stage < Stages && Blocks > 1; ++stage, at.advance())
            empty[at.stage].wait(at.parity ^ 1);
    }

    __device__ __forceinline__ void wait(const Position &at) {
        full[at.stage].wait(at.parity);
    }

    // Called by a whole warp, all of whose lanes have finished with the stage. An arrival does not wait for earlier
    // loads, and products can hold those up until TMA has filled the stage again. So a warp that has only loaded passes
    // a vote on all that it loaded, which chooses the lane that arrives.
    __device__ __forceinline__ void release(u32 stage, bool vote = false) {
        const u32 lane = threadIdx.x % WARP_SIZE;
        if (Blocks == 1 && lane == vote)
            empty[stage].arrive();
        if (Blocks > 1 && lane < Blocks)
            empty[stage].arrive_at(lane);
    }

    __device__ __forceinline__ void release_before(const Position &at) {
        release(at.stage == 0 ? Stages - 1 : at.stage - 1);
    }
};
