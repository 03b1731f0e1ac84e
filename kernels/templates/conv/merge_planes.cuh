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
#pragma unroll 4
    for (u32 i = threadIdx.x; i < REPEATS * RUN; i += BLOCK) {
        const auto partial = states[(u64{i / RUN} * gridDim.x + blockIdx.x) * RUN + i % RUN];
        statistic.merge(partial.at[0]);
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
