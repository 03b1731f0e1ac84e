// Computes and stores every element of an expression. A thread takes UNROLL vectors of WIDTH elements, a block apart.
//
//   BLOCK      threads
//   HAS_TAIL   the last elements make no whole vector, and go through load_one and store_one
#pragma once

#include "common/dependent_launch.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK) map(long long count, FUSED_PARAMETERS) {
    using fused::Index;
    const fused::Functors region{FUSED_ARGUMENTS};
    const Index vectors = static_cast<Index>(count) / WIDTH, first = Index{blockIdx.x} * (BLOCK * UNROLL) + threadIdx.x;
    start_next_launch();
    wait_for_previous_launch();

    // All loads come before the first store, which none of them could overtake.
    fused::Value values[UNROLL][WIDTH];
    if (first + (UNROLL - 1) * BLOCK < vectors) {
#pragma unroll
        for (int turn = 0; turn < UNROLL; ++turn)
            region.load((first + turn * BLOCK) * WIDTH, values[turn]);
#pragma unroll
        for (int turn = 0; turn < UNROLL; ++turn)
            region.store((first + turn * BLOCK) * WIDTH, values[turn]);
    } else if (UNROLL > 1) {
#pragma unroll 1
        for (Index vector = first; vector < vectors; vector += BLOCK) {
            region.load(vector * WIDTH, values[0]);
            region.store(vector * WIDTH, values[0]);
        }
    }
#if HAS_TAIL
    if (first < static_cast<Index>(count) % WIDTH) {
        fused::Value value[1];
        region.load_one(vectors * WIDTH + first, value);
        region.store_one(vectors * WIDTH + first, value);
    }
#endif
}
