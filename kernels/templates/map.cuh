// Computes and stores every element of an expression. A thread takes UNROLL vectors of WIDTH elements, a block apart.
//
//   BLOCK      threads
//   HAS_TAIL   the last elements make no whole vector, and go through load_one and store_one
//   RUN        if defined, so many neighbours share what is broadcast, and make no whole vectors
//   RESIDENT   if defined, blocks that must fit in a multiprocessor, whatever the warps between two runs would like
#pragma once

#include "common/dependent_launch.cuh"

// Most warps lie inside one run, where a vector needs the broadcast values only once.
__device__ __forceinline__ void load(const fused::Functors &region, fused::Index at, fused::Value (&values)[WIDTH]) {
#ifdef RUN
    const fused::Index offset = threadIdx.x % 32 * WIDTH, run = (at - offset) / RUN, place = at - run * RUN;
    if (place - offset + 32 * WIDTH <= RUN)
        return region.load_in_run(run, place, values);
#endif
    region.load(at, values);
}

#ifdef RESIDENT
#define BOUNDS __launch_bounds__(BLOCK, RESIDENT)
#else
#define BOUNDS __launch_bounds__(BLOCK)
#endif

extern "C" __global__ void BOUNDS map(long long count, FUSED_PARAMETERS) {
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
            load(region, (first + turn * BLOCK) * WIDTH, values[turn]);
#pragma unroll
        for (int turn = 0; turn < UNROLL; ++turn)
            region.store((first + turn * BLOCK) * WIDTH, values[turn]);
    } else if (UNROLL > 1) {
#pragma unroll 1
        for (Index vector = first; vector < vectors; vector += BLOCK) {
            load(region, vector * WIDTH, values[0]);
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
