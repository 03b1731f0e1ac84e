// One number for each line. With WITH_MEAN there are two: the means of all lines, and then their results.
#pragma once

#include "templates/batches.cuh"
#include "templates/statistics.cuh"

template <bool IsLast>
__device__ __forceinline__ void take_turn(const fused::Functors &region, const Team &team, int turn,
                                          Statistic (&statistics)[OWN]) {
    Batch<IsLast> batch(team, turn);
    batch.load(region, team);
    batch.add_to(statistics, [](Term value, Index, int) { return value; });
}

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) reduce(long long lines, u64 *slots, FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    for_each_tile(lines, [&](const Team &team) {
        Statistic statistics[OWN];
#pragma unroll
        for (Statistic &statistic : statistics)
            statistic = Statistic::empty();
#pragma unroll 1
        for (int turn = 0; turn < TURNS - 1; ++turn)
            take_turn<false>(region, team, turn, statistics);
        take_turn<true>(region, team, TURNS - 1, statistics);
        team.merge<1>(statistics, slots);
        if (team.part > 0 || team.lane > 0 || !team.is_real)
            return;

        fused::Value values[OWN];
#if WITH_MEAN
#pragma unroll
        for (int own = 0; own < OWN; ++own)
            values[own] = statistics[own].mean();
        region.finish(0, team.outer, team.inner, values);
        region.store(0, team.outer, team.inner, values);
#endif
#pragma unroll
        for (int own = 0; own < OWN; ++own)
            values[own] = result_of(statistics[own]);
        region.finish(WITH_MEAN, team.outer, team.inner, values);
        region.store(WITH_MEAN, team.outer, team.inner, values);
    });
}
