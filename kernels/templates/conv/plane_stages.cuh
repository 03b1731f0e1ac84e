// The stage of finisher.cuh that takes a Statistic over places. A warp leaves what it knows of each of its filters in
// `partials`, as [image][channel][box][part], for merge_planes.cuh.
#pragma once

#include "common/warp.cuh"
#include "templates/conv/box.cuh"
#include "templates/lanes.cuh"
#include "templates/statistics.cuh"

namespace finishing {

// Merges N states over the warp, and gives each of the first N lanes the one with its number. At each step a lane hands
// half of its states to another, which takes far fewer shuffles than merging each in all lanes.
template <u32 Distance = 1, Kind K, u32 N> __device__ __forceinline__ float merged_apart(const Fold<K> (&states)[N]) {
    if constexpr (N == 1) {
        Fold<K> state = states[0];
        merge_lanes<WARP_SIZE / Distance, Distance>(state);
        return state.value;
    } else {
        const bool is_odd = threadIdx.x & Distance;
        Fold<K> kept[(N + 1) / 2];
#pragma unroll
        for (u32 i = 0; i < (N + 1) / 2; ++i) {
            const float even = states[2 * i].value, odd = states[2 * i + 1 < N ? 2 * i + 1 : 0].value;
            kept[i] = {is_odd ? odd : even};
            kept[i].merge({__shfl_xor_sync(ALL_LANES, is_odd ? even : odd, Distance)});
        }
        return merged_apart<2 * Distance>(kept);
    }
}

// What a lane knows of N filters. `begin` gets first terms from every lane of the warp, and `of_warp` gives each lane
// the State of one filter.
template <class State, u32 N> struct Running {
    State states[N];

    __device__ __forceinline__ void begin(const float (&)[N]) {
#pragma unroll
        for (State &state : states)
            state = State::empty();
    }

    __device__ __forceinline__ void add(const float (&terms)[N]) {
#pragma unroll
        for (u32 i = 0; i < N; ++i)
            states[i].merge({terms[i]});
    }

    __device__ __forceinline__ State of_warp(int) const {
        return {merged_apart(states)};
    }
};

// Distances are from the mean of the first terms. Those are a good share of all, so it is within a few deviations of
// the true mean, and little cancels in the end.
template <u32 N> struct Running<Moments, N> {
    float own_centre, centres[N];
    Fold<Kind::sum> excess[N], squares[N];

    __device__ __forceinline__ void begin(const float (&terms)[N]) {
        Fold<Kind::sum> sums[N];
#pragma unroll
        for (u32 i = 0; i < N; ++i)
            sums[i] = {terms[i]}, excess[i] = squares[i] = {0.0f};
        own_centre = merged_apart(sums) * (1.0f / WARP_SIZE);
#pragma unroll
        for (u32 i = 0; i < N; ++i)
            centres[i] = __shfl_sync(ALL_LANES, own_centre, i);
    }

    __device__ __forceinline__ void add(const float (&terms)[N]) {
#pragma unroll
        for (u32 i = 0; i < N; ++i) {
            const float distance = terms[i] - centres[i];
            excess[i].value += distance, squares[i].value += distance * distance;
        }
    }

    __device__ __forceinline__ Moments of_warp(int own_count) const {
        const float count = warp_count(own_count), sum = merged_apart(excess);
        const float offset = __fdividef(sum, fmaxf(count, 1.0f));
        return {count, own_centre, offset, larger(merged_apart(squares) - sum * offset, 0.0f)};
    }
};

// With Stores, the terms are written too, at the start of the result.
template <class G, u32 Parts, bool Stores> struct ReducePlanes {
    static constexpr u32 STEPS = ceil_div(ceil_div(G::COUNT, Parts), u32{WARP_SIZE});
    using Filters = Bunches<Parts * WARP_SIZE, 8>;
    static constexpr u32 TOGETHER = Filters::SIZE, FILTERS_OF_WARP = TOGETHER * WIDTH;
    // A warp with few filters takes several steps at once, whose latencies then overlap.
    static constexpr u32 BATCH = FILTERS_OF_WARP > 5 ? 1 : ceil_div(STEPS, ceil_div(STEPS, 4u));

    template <class Box> static __device__ __forceinline__ i64 plane_of(const Box &box, u32 filter) {
        return (i64{box.corner.image} * GROUPS + box.corner.group) * OUTPUTS + box.corner.filter + filter;
    }

    template <class Functors, class Box>
    static __device__ __forceinline__ void store(const Functors &region, const Box &box, u32 bunch, const Place &at,
                                                 const float (&terms)[FILTERS_OF_WARP]) {
        constexpr i64 PLANE = i64{G::ALL_D} * G::ALL_H * G::ALL_W;
        const Place to = G::in_tensor(box.corner, at);
        const u32 first = Filters::first_vector(bunch) * WIDTH;
        const i64 start = plane_of(box, first) * PLANE + (to.z * G::ALL_H + to.y) * G::ALL_W + to.x;
#pragma unroll
        for (u32 i = 0; i < FILTERS_OF_WARP; ++i) {
            const float term[1] = {terms[i]};
            if (box.has_filter(first + i / WIDTH * WIDTH) && Filters::is_own(bunch, (first + i) / WIDTH))
                region.store(start + i * PLANE, term);
        }
    }

    template <class Box, class View> __device__ __forceinline__ void run(const Box &box, const View &view) {
        const Corner &corner = box.corner;
        box.template share<Filters::COUNT * Parts * WARP_SIZE>([&](u32 item) {
            const u32 lane = item % WARP_SIZE, part = item / WARP_SIZE % Parts;
            const u32 bunch = item / (WARP_SIZE * Parts), first = Filters::first_vector(bunch) * WIDTH;
            Running<Statistic, FILTERS_OF_WARP> running;
            int count = 0;
            const auto take = [&](u32 first_step, bool is_first) {
                Place places[BATCH];
                bool counts[BATCH];
                float terms[BATCH][FILTERS_OF_WARP];
#pragma unroll
                for (u32 step = 0; step < BATCH; ++step) {
                    const u32 index = (part * STEPS + first_step + step) * WARP_SIZE + lane;
                    places[step] = G::place(min(index, G::COUNT - 1));
                    counts[step] = (STEPS % BATCH == 0 || first_step + step < STEPS) && index < G::COUNT &&
                                   G::exists(corner, places[step]);
                    if (BATCH == 1 && !is_first && !counts[step])
                        return;
                    Vector vectors[TOGETHER];
#pragma unroll
                    for (u32 i = 0; i < FILTERS_OF_WARP; ++i) {
                        if (i % WIDTH == 0)
                            view(first + i, counts[step] ? places[step] : Place{}, vectors[i / WIDTH]);
                        terms[step][i] = vectors[i / WIDTH][i % WIDTH];
                    }
                }
                if (is_first)
                    running.begin(terms[0]);
#pragma unroll
                for (u32 step = 0; step < BATCH; ++step) {
                    if (!counts[step])
                        continue;
                    running.add(terms[step]), ++count;
                    if constexpr (Stores)
                        store(box.region, box, bunch, places[step], terms[step]);
                }
            };
            take(0, true);
            constexpr int UNROLLED = BATCH == 1 ? 2 : 1;
#pragma unroll UNROLLED
            for (u32 step = BATCH; step < STEPS; step += BATCH)
                take(step, false);
            const Statistic own = running.of_warp(count);
            const i64 slot = (plane_of(box, first + lane) * G::BOXES + G::number(corner)) * Parts + part;
            if (lane < FILTERS_OF_WARP && box.has_filter(first + lane) &&
                Filters::is_own(bunch, (first + lane) / WIDTH))
                reinterpret_cast<fused::Pack<Statistic, 1> *>(box.partials)[slot] = {own};
        });
    }
};

} // namespace finishing
