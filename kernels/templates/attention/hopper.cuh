// Attention on TMA and wgmma, in the manner of FlashAttention-3. Blocks are persistent. One warp chooses the jobs, each
// a tile of queries, and the steps of keys that each job needs, and loads them. Every other warpgroup has 64 queries.
//
//   QUERY_COUNT, KEY_COUNT   of a matrix
//   Q_GROUP, Q_HEADS         and the same of K and V: see MATRICES. MASK_GROUP likewise
//   GROUPS, KEYS             warpgroups that multiply, and keys in one step
//   STAGES, QUERY_STAGES     of the rings of keys and of values, and of queries
//   PITCH, VALUE_PITCH       the two widths, padded to whole panels
//   HOLDS_QUERIES            in registers, which spares the products a part of their reads
//   TAKES_TURNS              warpgroups start their products in turn, so that one's softmax meets another's products
//   SECTION                  matrices whose keys and values are in L2 together
//   COUNTS_JOBS              a block takes the next job that is left, and not a fixed list
//   MASKS_KEYS               the mask selects the same keys for every query
//   GAIN                     the most that a score changes with its product
//   STORE_WIDTH              2, or 4 after neighbouring lanes have traded sums. Ragged heads are stored singly
//
// SCALED, PARTS, SURVEYS and MEASURES_K are as in prepare.cuh.
#pragma once

#include "templates/attention/hopper_consumer.cuh"
#include "templates/attention/hopper_producer.cuh"

constexpr int THREADS = (GROUPS + 1) * WARPGROUP_SIZE;

#define MAPPED(x) const __grid_constant__ TensorMap x##_map, const float *x##_largest

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    attention_hopper(MAPPED(q), MAPPED(k), MAPPED(v), const u8 *classes, const u32 *bits, u32 *counters, u8 *flags,
                     u32 matrices, FUSED_PARAMETERS) {
    extern __shared__ __align__(1024) u8 memory[];
    Shared &shared = *reinterpret_cast<Shared *>(memory);
    const Problem problem{{FUSED_ARGUMENTS}, matrices, reinterpret_cast<const Tile *>(classes), bits, counters, flags};
    const int warp = warp_index();
    if (threadIdx.x == 0) {
        tma_prefetch_map(q_map);
        tma_prefetch_map(k_map);
        tma_prefetch_map(v_map);
        shared.query_ring.init(GROUPS * WARPGROUP_SIZE);
        shared.key_ring.init(4 * GROUPS);
        shared.value_ring.init(4 * GROUPS);
        mbarrier_publish();
    }
    __syncthreads();
    start_next_launch();
    wait_for_previous_launch();
    if (warp < 4) {
        warpgroup_shrink_registers<GROUPS == 2 ? 40 : 32>();
        if (warp == 0)
            Producer{shared, problem, {q_map, q_largest}, {k_map, k_largest}, {v_map, v_largest}}.run();
    } else {
        warpgroup_grow_registers<GROUPS == 2 ? 232 : 160>();
        Consumer{shared, problem, warp - 4}.run();
    }
}
