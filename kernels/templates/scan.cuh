// Running sums or products along each line. In a turn the team takes one stretch of its line, and each warp an unbroken
// piece of that.
//
//   KIND        sum or prod
//   EXCLUSIVE   an element is not part of its own result
#pragma once

#include "templates/teams.cuh"

using Total = Fold<Kind::KIND>;

__device__ __forceinline__ Term joined(Term a, Term b) {
    return Kind::KIND == Kind::sum ? a + b : a * b;
}

// Of the pieces of a stretch: the total of those before one's own, and that of all.
struct Prefix {
    Total before, all;

    static __device__ __forceinline__ Prefix empty() {
        return {Total::empty(), Total::empty()};
    }

    __device__ __forceinline__ void merge(const Prefix &other) {
        before.merge(other.before), all.merge(other.all);
    }

    __device__ __forceinline__ void add(Total piece, bool is_before) {
        merge({is_before ? piece : Total::empty(), piece});
    }
};

// Scans a vector's elements of one line among the team's lanes in this warp, going on from `total`.
template <int Width>
__device__ __forceinline__ void scan_in_warp(Term (&values)[Width], int own, int lane, Term &total) {
    constexpr int COUNT = Width / OWN;
    Term through = Total::empty().value;
#pragma unroll
    for (int i = 0; i < COUNT; ++i) {
        const Term before = through;
        through = i == 0 ? values[own + i] : joined(through, values[own + i]);
        values[own + i] = EXCLUSIVE ? before : through;
    }
    Term before = total;
    if constexpr (WARP_LANES > 1) {
        constexpr int SPAN = WARP_LANES * SPACING;
#pragma unroll
        for (int distance = 1; distance < WARP_LANES; distance *= 2) {
            const Term earlier = __shfl_up_sync(ALL_LANES, through, distance * SPACING, SPAN);
            through = lane >= distance ? joined(earlier, through) : through;
        }
        const Term earlier = __shfl_up_sync(ALL_LANES, through, SPACING, SPAN);
        before = lane > 0 ? joined(total, earlier) : total;
        through = __shfl_sync(ALL_LANES, through, SPAN - SPACING + threadIdx.x % SPACING, SPAN);
    }
#pragma unroll
    for (int i = 0; i < COUNT; ++i)
        values[own + i] = joined(before, values[own + i]);
    total = joined(total, through);
}

// Turns the totals of warps into what comes before each warp's piece in the stretch, and the stretch's total.
__device__ __forceinline__ void scan_in_team(const Team &team, int turn, u64 *slots, Prefix (&prefixes)[OWN]) {
    if constexpr (WARPS > 1) {
        // With two copies, a turn needs one barrier.
        __shared__ Total of_warps[2][WARPS][OWN][TEAMS];
        const int warp = team.lane / WARP_LANES;
#pragma unroll
        for (int own = 0; own < OWN && team.lane % WARP_LANES == 0; ++own)
            of_warps[turn % 2][warp][own][team.team] = prefixes[own].all;
        __syncthreads();
#pragma unroll
        for (int own = 0; own < OWN; ++own) {
            prefixes[own] = Prefix::empty();
#pragma unroll 8
            for (int other = 0; other < WARPS; ++other)
                prefixes[own].add(of_warps[turn % 2][other][own][team.team], other < warp);
        }
    }
    if constexpr (PARTS > 1) {
        const u64 round = u64{team.tile} * TURNS + turn;
        Prefix of_blocks[OWN];
#pragma unroll
        for (int own = 0; own < OWN; ++own) {
            if (team.lane == 0)
                publish(team.slots_of<Total>(slots, round, team.part, own), prefixes[own].all);
            of_blocks[own] = Prefix::empty();
        }
        for (int block = team.lane; block < PARTS; block += LANES) {
#pragma unroll
            for (int own = 0; own < OWN; ++own)
                of_blocks[own].add(await<Total>(team.slots_of<Total>(slots, round, block, own)), block < team.part);
        }
        team.merge_in_block(of_blocks);
#pragma unroll
        for (int own = 0; own < OWN; ++own)
            prefixes[own].before.merge(of_blocks[own].before), prefixes[own].all = of_blocks[own].all;
    }
}

// Vectors past the end are read elsewhere. They come after all real ones, so they change no result that is stored.
template <bool IsRagged>
__device__ __forceinline__ void take_turn(const fused::Functors &region, const Team &team, int turn, u64 *slots,
                                          Total (&carried)[OWN]) {
    const int lane = team.lane % WARP_LANES;
    const Index first = (Index(turn) * MEMBERS + team.part * LANES + team.lane - lane) * UNROLL + lane;
    const auto has = [&](int vector) { return !IsRagged || first + vector * WARP_LANES < VECTORS; };
    const auto position = [&](int vector) {
        return (has(vector) ? first + vector * WARP_LANES : VECTORS - 1) * RUN + team.head();
    };
    Term values[UNROLL][WIDTH];
#pragma unroll
    for (int vector = 0; vector < UNROLL; ++vector)
        region.load(team.outer, position(vector), team.inner, values[vector]);
    if constexpr (PEELED && IsRagged) { // the tail goes on from the total
#pragma unroll
        for (int i = 0; i < UNROLL * WIDTH; ++i)
            values[i / WIDTH][i % WIDTH] = has(i / WIDTH) ? values[i / WIDTH][i % WIDTH] : Total::empty().value;
    }
    Prefix prefixes[OWN];
#pragma unroll
    for (int own = 0; own < OWN; ++own) {
        prefixes[own] = Prefix::empty();
#pragma unroll
        for (int vector = 0; vector < UNROLL; ++vector)
            scan_in_warp(values[vector], own, lane, prefixes[own].all.value);
    }
    scan_in_team(team, turn, slots, prefixes);
#pragma unroll
    for (int own = 0; own < OWN; ++own)
        prefixes[own].before.merge(carried[own]), carried[own].merge(prefixes[own].all);
#pragma unroll
    for (int vector = 0; vector < UNROLL; ++vector) {
#pragma unroll
        for (int i = 0; i < WIDTH; ++i)
            values[vector][i] = joined(prefixes[i / RUN].before.value, values[vector][i]);
        region.finish(team.outer, position(vector), team.inner, values[vector]);
    }
#pragma unroll
    for (int vector = 0; vector < UNROLL; ++vector) {
        if (team.is_real && has(vector))
            region.store(team.outer, position(vector), team.inner, values[vector]);
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT) scan(long long lines, u64 *slots, FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    for_each_tile(lines, [&](const Team &team) {
        constexpr int WHOLE_TURNS = VECTORS / (MEMBERS * UNROLL);
        Total carried[OWN];
#pragma unroll
        for (Total &total : carried)
            total = Total::empty();
#if PEELED
        Edge edge(region, team);
        const int lane = team.lane % WARP_LANES;
        const bool is_head = lane < team.head();
        Term head[1] = {is_head ? edge.value[0] : Total::empty().value};
        scan_in_warp(head, 0, lane, carried[0].value);
#endif
#pragma unroll 1
        for (int turn = 0; turn < WHOLE_TURNS; ++turn)
            take_turn<false>(region, team, turn, slots, carried);
        if constexpr (WHOLE_TURNS < TURNS)
            take_turn<true>(region, team, WHOLE_TURNS, slots, carried);
#if PEELED
        Term tail[1] = {is_head ? Total::empty().value : edge.value[0]};
        scan_in_warp(tail, 0, lane, carried[0].value);
        edge.value[0] = is_head ? head[0] : tail[0];
        edge.write(region, team);
#endif
    });
}
