// The positions of the first RANKS elements of each line of an [outer, LENGTH, INNER] tensor, by a merge sort. The
// first launch sorts runs in shared memory, and each later one merges WAYS runs into one. No run keeps more than RANKS.
//
//   BLOCK       threads. In the first launch each has two elements
//   FIRST_RUN   a power of two, and no more than a block's elements
#pragma once

#include "common/dependent_launch.cuh"
#include "templates/ranking.cuh"

using fused::Index;

struct alignas(2 * sizeof(Offer::Key)) Slot : Offer {};

// Each line, as sorted runs that stand for `span` elements each.
struct Runs {
    Index span, kept, count;

    __device__ __forceinline__ explicit Runs(Index span)
        : span(span), kept(min(span, Index{RANKS})), count((LENGTH - 1) / span + 1) {
    }

    __device__ __forceinline__ Index length(Index run) const {
        return run < count ? min(kept, Index{LENGTH} - run * span) : 0;
    }

    __device__ __forceinline__ Index start(Index line, Index run) const {
        return (line * count + run) * kept;
    }

    // A run that is the whole line is the result.
    __device__ __forceinline__ void put(const fused::Functors &region, Slot *to, Index line, Index run, Index rank,
                                        const Slot &element) const {
        if (rank >= length(run))
            return;
        if (count > 1) {
            to[start(line, run) + rank] = element;
        } else {
            fused::Value place[1] = {fused::Value(element.place - 1)};
            region.finish(line / INNER, rank, line % INNER, place);
            region.store(line / INNER, rank, line % INNER, place);
        }
    }
};

// A bitonic network, in the form whose comparisons all point the same way.
extern "C" __global__ void __launch_bounds__(BLOCK) sort_runs(long long lines, Slot *to, FUSED_PARAMETERS) {
    __shared__ Slot tile[2 * BLOCK];
    const fused::Functors region{FUSED_ARGUMENTS};
    const Runs runs(FIRST_RUN);
    const auto run_of = [](u32 slot) { return Index{blockIdx.x} * (2 * BLOCK / FIRST_RUN) + slot / FIRST_RUN; };
    start_next_launch();
    wait_for_previous_launch();

#pragma unroll
    for (int half = 0; half < 2; ++half) {
        const u32 slot = half * BLOCK + threadIdx.x;
        const Index line = min(run_of(slot) / runs.count, Index(lines - 1));
        const Index position = run_of(slot) % runs.count * FIRST_RUN + slot % FIRST_RUN;
        Term value[1];
        region.load(line / INNER, min(position, Index{LENGTH - 1}), line % INNER, value);
        tile[slot] = {position < LENGTH ? Offer::of(value[0], position) : Offer::empty()};
    }
#pragma unroll 1
    for (u32 merged = 2; merged <= FIRST_RUN; merged *= 2) {
        for (u32 distance = merged / 2; distance > 0; distance /= 2) {
            __syncthreads();
            const u32 low = 2 * threadIdx.x - (threadIdx.x & (distance - 1));
            const u32 high = low ^ (2 * distance == merged ? merged - 1 : distance);
            const Slot first = tile[low], second = tile[high];
            if (second.precedes(first))
                tile[low] = second, tile[high] = first;
        }
    }
    __syncthreads();
    for (u32 slot = threadIdx.x; slot < 2 * BLOCK; slot += BLOCK) {
        const Index line = run_of(slot) / runs.count;
        if (line < Index(lines))
            runs.put(region, to, line, run_of(slot) % runs.count, slot % FIRST_RUN, tile[slot]);
    }
}

// An element's rank is the number of those before it in all the runs. Their binary searches advance together.
extern "C" __global__ void merge_runs(long long lines, long long span, const Slot *from, Slot *to, FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    const Runs runs(span), merged(min(span * WAYS, static_cast<long long>(LENGTH)));
    const Index slot = Index{blockIdx.x} * blockDim.x + threadIdx.x;
    const Index line = slot / runs.kept / runs.count, run = slot / runs.kept % runs.count, first = run - run % WAYS;
    start_next_launch();
    wait_for_previous_launch();
    if (line >= Index(lines) || slot % runs.kept >= runs.length(run))
        return;

    const Slot element = from[slot];
    u32 before[WAYS] = {}, rank = 0;
    for (u32 step = 1u << (31 - __clz(runs.kept)); step > 0; step /= 2) {
#pragma unroll
        for (int way = 0; way < WAYS; ++way) {
            const bool is_inside = before[way] + step <= runs.length(first + way);
            const Slot rival = from[is_inside ? runs.start(line, first + way) + before[way] + step - 1 : slot];
            before[way] += rival.precedes(element) ? step : 0;
        }
    }
#pragma unroll
    for (u32 count : before)
        rank += count;
    merged.put(region, to, line, run / WAYS, rank, element);
}
