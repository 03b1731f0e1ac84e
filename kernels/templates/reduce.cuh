// One number for each line. With WITH_MEAN there are two: the means of all lines, and then their results. With several
// SIBLINGS there is one of each expression, and the compiler makes one load of those that they share.
#pragma once

#include "templates/batches.cuh"
#include "templates/statistics.cuh"

struct Sibling {
    const fused::Functors &region;
    int which;

    template <int Width>
    __device__ __forceinline__ void load(Index outer, Index position, Index inner, Term (&values)[Width]) const {
#if SIBLINGS > 1
        region.load_sibling(which, outer, position, inner, values);
#else
        region.load(outer, position, inner, values);
#endif
    }
};

// A line's statistics, as one State.
struct Together {
    Statistic of[SIBLINGS];

    static __device__ __forceinline__ Together empty() {
        Together together;
#pragma unroll
        for (Statistic &statistic : together.of)
            statistic = Statistic::empty();
        return together;
    }

    __device__ __forceinline__ void merge(const Together &other) {
#pragma unroll
        for (int which = 0; which < SIBLINGS; ++which)
            of[which].merge(other.of[which]);
    }
};

template <bool IsLast>
__device__ __forceinline__ void take_turn(const fused::Functors &region, const Team &team, int turn,
                                          Together (&states)[OWN]) {
#pragma unroll
    for (int which = 0; which < SIBLINGS; ++which) {
        Batch<IsLast> batch(team, turn);
        batch.load(Sibling{region, which}, team);
        Statistic statistics[OWN];
#pragma unroll
        for (int own = 0; own < OWN; ++own)
            statistics[own] = states[own].of[which];
        batch.add_to(statistics, [](Term value, Index, int) { return value; });
#pragma unroll
        for (int own = 0; own < OWN; ++own)
            states[own].of[which] = statistics[own];
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) reduce(long long lines, u64 *slots, FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    for_each_tile(lines, [&](const Team &team) {
        Together states[OWN];
#pragma unroll
        for (Together &state : states)
            state = Together::empty();
#pragma unroll 1
        for (int turn = 0; turn < TURNS - 1; ++turn)
            take_turn<false>(region, team, turn, states);
        take_turn<true>(region, team, TURNS - 1, states);
#if PEELED
#pragma unroll
        for (int which = 0; which < SIBLINGS; ++which) {
            const Edge edge(Sibling{region, which}, team);
            edge.add_to(states[0].of[which], edge.value[0]);
        }
#endif
        team.merge<1>(states, slots);
        if (team.part > 0 || team.lane > 0 || !team.is_real)
            return;

        fused::Value values[OWN];
#if WITH_MEAN
#pragma unroll
        for (int own = 0; own < OWN; ++own)
            values[own] = states[own].of[0].mean();
        region.finish(0, team.outer, team.inner, values);
        region.store(0, team.outer, team.inner, values);
#endif
#pragma unroll
        for (int which = 0; which < SIBLINGS; ++which) {
#pragma unroll
            for (int own = 0; own < OWN; ++own)
                values[own] = result_of(states[own].of[which]);
            region.finish(WITH_MEAN + which, team.outer, team.inner, values);
            region.store(WITH_MEAN + which, team.outer, team.inner, values);
        }
    });
}
