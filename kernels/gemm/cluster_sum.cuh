// Adds up the slices of one tile inside a cluster, one block a slice, and gives the totals to the epilogue.
// Each 16 x 8 block of a warp's fragment is sent to one rank, so the ranks share the epilogue evenly.
// With one rank there is nothing to add, and no need for sm_90.
#pragma once

#include "common/mbarrier.cuh"
#include "gemm/tile.cuh"

// THREADS threads, the first of the block, hold a Fragment each.
template <int RANKS, int THREADS, typename Fragment> struct ClusterSum {
    static constexpr int BLOCKS = Fragment::ROWS / 2 * Fragment::RUNS, OWNED = BLOCKS / RANKS;
    static constexpr int BYTES = (BLOCKS * THREADS + 1) * sizeof(float4);
    static_assert(BLOCKS % RANKS == 0);

    float4 inbox[RANKS][OWNED][THREADS];
    Mbarrier received;

    // Every thread of the block calls this once, and later `join`.
    __device__ __forceinline__ void open() {
        if (threadIdx.x == 0) {
            received.init(1);
            mbarrier_publish();
        }
        __syncwarp();
        cluster_arrive_relaxed();
    }

    // Waits until every rank has opened its inbox.
    __device__ __forceinline__ void join() {
        cluster_wait();
        // Bytes may land before they are expected. Right after `init`, racecheck takes this arrival for a race with it.
        if (threadIdx.x == 0)
            received.arrive_expecting(sizeof(inbox));
    }

    // No block ends before it has received all that is sent to it, so no closing barrier is needed.
    template <typename Epilogue>
    __device__ __forceinline__ void finish(const Epilogue &epilogue, const Problem &problem, const Tile &tile,
                                           Fragment &fragment) {
#pragma unroll
        for (int block = 0; block < BLOCKS; ++block) {
            const float *sums = &fragment.sums[block / Fragment::RUNS][block % Fragment::RUNS * 4];
            cluster_store_async(cluster_address(&inbox[tile.slice][block % OWNED][threadIdx.x], block / OWNED),
                                make_float4(sums[0], sums[1], sums[2], sums[3]),
                                cluster_address(&received, block / OWNED));
        }
        received.wait(0);
#pragma unroll
        for (int owned = 0; owned < OWNED; ++owned) {
            const int block = tile.slice * OWNED + owned;
            TensorFragment<1, 1> total{
                fragment.row(block / Fragment::RUNS * 2), fragment.column(block % Fragment::RUNS), {}};
#pragma unroll
            for (int rank = 0; rank < RANKS; ++rank) {
                const float4 part = inbox[rank][owned][threadIdx.x];
                total.sums[0][0] += part.x;
                total.sums[0][1] += part.y;
                total.sums[0][2] += part.z;
                total.sums[0][3] += part.w;
            }
            epilogue.finish(problem, tile, total);
        }
    }
};

template <int THREADS, typename Fragment> struct ClusterSum<1, THREADS, Fragment> {
    static constexpr int BYTES = 0;

    __device__ __forceinline__ void open() {
    }

    __device__ __forceinline__ void join() {
    }

    template <typename Epilogue>
    __device__ __forceinline__ void finish(const Epilogue &epilogue, const Problem &problem, const Tile &tile,
                                           Fragment &fragment) {
        epilogue.finish(problem, tile, fragment);
    }
};
