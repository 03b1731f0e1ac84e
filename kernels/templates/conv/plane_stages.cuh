// The stage of finisher.cuh that takes a Statistic over places. A warp leaves what it knows of each of its filters in
// `partials`, as [image][channel][box][part], for merge_planes.cuh.
#pragma once

#include "common/warp.cuh"
#include "templates/conv/box.cuh"
#include "templates/lanes.cuh"
#include "templates/statistics.cuh"

namespace finishing {

// What a lane knows of one filter. `begin` gets a first term from every lane of the warp.
template <class State> struct Running {
    State state;

    __device__ __forceinline__ void begin(float) {
        state = State::empty();
    }

    __device__ __forceinline__ void add(float term) {
        state.merge({term});
    }

    __device__ __forceinline__ State of_warp(float) {
        merge_lanes<WARP_SIZE>(state);
        return state;
    }
};

// Distances are from the mean of the first terms. Those are a good share of all, so it is within a few deviations of
// the true mean, and little cancels in the end.
template <> struct Running<Moments> {
    float centre, excess, squares;

    __device__ __forceinline__ void begin(float term) {
        centre = warp_sum(term * (1.0f / WARP_SIZE)), excess = squares = 0.0f;
    }

    __device__ __forceinline__ void add(float term) {
        const float distance = term - centre;
        excess += distance, squares += distance * distance;
    }

    __device__ __forceinline__ Moments of_warp(float count) {
        const float sum = warp_sum(excess), offset = __fdividef(sum, fmaxf(count, 1.0f));
        return {count, centre, offset, larger(warp_sum(squares) - sum * offset, 0.0f)};
    }
};

// With Stores, the terms are written too, at the start of the result.
template <class G, u32 Parts, bool Stores> struct ReducePlanes {
    static constexpr u32 STEPS = ceil_div(ceil_div(G::COUNT, Parts), u32{WARP_SIZE});
    static constexpr u32 TOGETHER = vectors_together(Parts * WARP_SIZE, 8 / WIDTH), FILTERS_OF_WARP = TOGETHER * WIDTH;

    template <class Box> static __device__ __forceinline__ i64 plane_of(const Box &box, u32 filter) {
        return (i64{box.corner.image} * GROUPS + box.corner.group) * OUTPUTS + box.corner.filter + filter;
    }

    template <class Functors, class Box>
    static __device__ __forceinline__ void store(const Functors &region, const Box &box, u32 first, const Place &at,
                                                 const Vector (&terms)[TOGETHER]) {
        constexpr i64 PLANE = i64{G::ALL_D} * G::ALL_H * G::ALL_W;
        const Place to = G::in_tensor(box.corner, at);
        const i64 start = plane_of(box, first) * PLANE + (to.z * G::ALL_H + to.y) * G::ALL_W + to.x;
#pragma unroll
        for (u32 i = 0; i < FILTERS_OF_WARP; ++i) {
            const float term[1] = {terms[i / WIDTH][i % WIDTH]};
            if (box.has_filter(first + i / WIDTH * WIDTH))
                region.store(start + i * PLANE, term);
        }
    }

    template <class Box, class View> __device__ __forceinline__ void run(const Box &box, const View &view) {
        const Corner &corner = box.corner;
        box.template share<VECTORS / TOGETHER * Parts * WARP_SIZE>([&](u32 item) {
            const u32 lane = item % WARP_SIZE, part = item / WARP_SIZE % Parts;
            const u32 first = item / (WARP_SIZE * Parts) * FILTERS_OF_WARP;
            Running<Statistic> running[TOGETHER][WIDTH];
            float count = 0.0f;
            const auto take = [&](u32 step, bool is_first) {
                const u32 index = (part * STEPS + step) * WARP_SIZE + lane;
                const Place at = G::place(min(index, G::COUNT - 1));
                const bool counts = index < G::COUNT && G::exists(corner, at);
                if (!is_first && !counts)
                    return;
                count += counts;
                Vector terms[TOGETHER];
#pragma unroll
                for (u32 vector = 0; vector < TOGETHER; ++vector) {
                    view(first + vector * WIDTH, is_first && !counts ? Place{} : at, terms[vector]);
#pragma unroll
                    for (u32 i = 0; i < WIDTH; ++i) {
                        if (is_first)
                            running[vector][i].begin(terms[vector][i]);
                        if (counts)
                            running[vector][i].add(terms[vector][i]);
                    }
                }
                if constexpr (Stores) {
                    if (counts)
                        store(box.region, box, first, at, terms);
                }
            };
            take(0, true);
#pragma unroll 2
            for (u32 step = 1; step < STEPS; ++step)
                take(step, false);
            count = warp_sum(count);
            Statistic own = Statistic::empty();
#pragma unroll
            for (u32 i = 0; i < FILTERS_OF_WARP; ++i) {
                const Statistic whole = running[i / WIDTH][i % WIDTH].of_warp(count);
                own = lane == i ? whole : own;
            }
            const i64 slot = (plane_of(box, first + lane) * G::BOXES + G::number(corner)) * Parts + part;
            if (lane < FILTERS_OF_WARP && box.has_filter(first + lane))
                reinterpret_cast<fused::Pack<Statistic, 1> *>(box.partials)[slot] = {own};
        });
    }
};

} // namespace finishing
