// Finishes a Statistic over places: a block merges the partial ones of a line (see plane_stages.cuh), in a fixed order.
// They are RUN neighbours in each of REPEATS images.
//
//   FIRST       where the statistics start in the region's result
//   WITH_MEAN   the means of all lines come before the others
#pragma once

#include "common/dependent_launch.cuh"
#include "templates/lanes.cuh"
#include "templates/statistics.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK) merge_planes(const float *partials, FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    const auto *states = reinterpret_cast<const fused::Pack<Statistic, 1> *>(partials);
    __shared__ Statistic of_warps[BLOCK / WARP_SIZE];
    start_next_launch();
    wait_for_previous_launch();
    Statistic statistic = Statistic::empty();
    constexpr u32 COUNT = REPEATS * RUN, BATCH = COUNT < 8 * BLOCK ? ceil_div<u32>(COUNT, BLOCK) : 8;
#pragma unroll 1
    for (u32 first = threadIdx.x; first < COUNT; first += BATCH * BLOCK) {
        fused::Pack<Statistic, 1> batch[BATCH];
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i) {
            const u32 number = min(first + i * BLOCK, COUNT - 1);
            batch[i] = states[(u64{number / RUN} * gridDim.x + blockIdx.x) * RUN + number % RUN];
        }
#pragma unroll
        for (u32 i = 0; i < BATCH; ++i)
            statistic.merge(first + i * BLOCK < COUNT ? batch[i].at[0] : Statistic::empty());
    }
    merge_lanes<WARP_SIZE>(statistic);
    if constexpr (BLOCK > WARP_SIZE) {
        if (threadIdx.x % WARP_SIZE == 0)
            of_warps[threadIdx.x / WARP_SIZE] = statistic;
        __syncthreads();
        statistic = of_warps[threadIdx.x % (BLOCK / WARP_SIZE)];
        merge_lanes<BLOCK / WARP_SIZE>(statistic);
    }
    if (threadIdx.x > 0)
        return;
    fused::Index place = fused::Index{FIRST} + blockIdx.x;
#if WITH_MEAN
    float mean[1] = {statistic.mean()};
    region.finish(place, mean);
    region.store(place, mean);
    place += gridDim.x;
#endif
    float result[1] = {result_of(statistic)};
    region.finish(place, result);
    region.store(place, result);
}
