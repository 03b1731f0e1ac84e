// Takes a box of a convolution's sums through the reductions that follow it, so that only their result is written. A
// stage is a struct that holds its shared memory. It is given a view (see box.cuh), and hands the next stage another.
//
//   STAGE_LIST   the stages in their order, from search_spaces/templates/conv/finisher.lua
#pragma once

#include "templates/conv/box.cuh"
#include "templates/conv/line_stages.cuh"
#include "templates/conv/plane_stages.cuh"

namespace finishing {

// The elementwise operators before a reduction: the functor terms1, terms2 and so on.
template <int Number, class G> struct Terms {
    template <class Functors, class... Arguments>
    static __device__ __forceinline__ void call(const Functors &region, Arguments &&...arguments) {
        if constexpr (Number == 1)
            region.terms1(arguments...);
        else if constexpr (Number == 2)
            region.terms2(arguments...);
        else
            region.terms3(arguments...);
    }

    template <class Box, class View, class Next>
    __device__ __forceinline__ void run(const Box &box, const View &view, Next next) {
        next([&](u32 filter, const Place &at, Vector &values) {
            const Place to = G::nearest_in_tensor(box.corner, at);
            Vector given;
            view(filter, at, given);
            call(box.region, box.corner.image, box.corner.group, box.filter_in_tensor(filter), to.z, to.y, to.x, given,
                 values);
        });
    }
};

// Folds windows of Z x Y x X places, which do not overlap.
template <Kind K, int Divisor, u32 Z, u32 Y, u32 X> struct Pool {
    // Neighbouring threads read windows that are X apart, so each starts at a column whose bank is free.
    static constexpr u32 SHARING_A_BANK = X & -X;

    template <class Box, class View, class Next>
    __device__ __forceinline__ void run(const Box &box, const View &view, Next next) {
        const u32 turn = box.team.thread % WARP_SIZE * SHARING_A_BANK / WARP_SIZE;
        next([&](u32 filter, const Place &at, Vector &values) {
            Fold<K> folds[WIDTH];
#pragma unroll
            for (Fold<K> &fold : folds)
                fold = Fold<K>::empty();
            constexpr int UNROLLED_LAYERS = Z * Y * X <= 32 ? Z : Y * X <= 4 ? 4 : 1;
#pragma unroll UNROLLED_LAYERS
            for (u32 z = 0; z < Z; ++z) {
#pragma unroll
                for (u32 tap = 0; tap < Y * X; ++tap) {
                    Vector terms;
                    view(filter, {at.z * Z + z, at.y * Y + tap / X, at.x * X + (tap % X ^ turn)}, terms);
#pragma unroll
                    for (u32 i = 0; i < WIDTH; ++i)
                        folds[i].merge({terms[i]});
                }
            }
#pragma unroll
            for (u32 i = 0; i < WIDTH; ++i)
                values[i] = folds[i].template over<Divisor>();
        });
    }
};

// Computes a view once, with all threads, for a stage that has work for few or reads it twice.
template <class G> struct Keep {
    fused::Pack<float, WIDTH> kept[VECTORS][G::COUNT];

    // The first Count vectors of a bunch. All are computed before any is stored, so that their loads overlap.
    template <u32 Count, class Filters, class View> __device__ __forceinline__ void keep(const View &view, u32 item) {
        fused::Pack<float, WIDTH> values;
        const u32 vector = Filters::first_vector(item / G::COUNT) + (Count - 1);
        view(vector * WIDTH, G::place(item % G::COUNT), values.at);
        if constexpr (Count > 1)
            keep<Count - 1, Filters>(view, item);
        if (Filters::is_own(item / G::COUNT, vector))
            kept[vector][item % G::COUNT] = values;
    }

    template <class Box, class View, class Next>
    __device__ __forceinline__ void run(const Box &box, const View &view, Next next) {
        box.team.sync(); // the last box has been read
        using Filters = Bunches<G::COUNT, 4>;
        box.template share<Filters::COUNT * G::COUNT>([&](u32 item) {
            if (item < Filters::COUNT * G::COUNT)
                keep<Filters::SIZE, Filters>(view, item);
        });
        box.team.sync();
        next([&](u32 filter, const Place &at, Vector &values) {
            const fused::Pack<float, WIDTH> vector = kept[filter / WIDTH][G::index(at)];
#pragma unroll
            for (u32 i = 0; i < WIDTH; ++i)
                values[i] = vector.at[i];
        });
    }
};

// Applies the epilogue, and writes along the result's rows.
template <class G, u32 MostFilters> struct Store {
    using Filters = Bunches<G::COUNT, MostFilters>;
    static constexpr u32 TOGETHER = Filters::SIZE, COUNT = Filters::COUNT * G::COUNT;

    template <class Box, class View> __device__ __forceinline__ void run(const Box &box, const View &view) {
        const Corner &corner = box.corner;
        box.template share<COUNT>([&](u32 item) {
            const u32 first = Filters::first_vector(item / G::COUNT) * WIDTH;
            const Place at = G::place(item % G::COUNT), to = G::in_tensor(corner, at);
            if (item >= COUNT || !G::exists(corner, at))
                return;
            Vector values[TOGETHER];
#pragma unroll
            for (u32 i = 0; i < TOGETHER; ++i) {
                view(first + i * WIDTH, at, values[i]);
                box.region.finish(corner.image, corner.group, box.filter_in_tensor(first + i * WIDTH), to.z, to.y, to.x,
                                  values[i]);
            }
#pragma unroll
            for (u32 i = 0; i < TOGETHER; ++i) {
                if (box.has_filter(first + i * WIDTH) && Filters::is_own(item / G::COUNT, first / WIDTH + i))
                    box.region.store(corner.image, corner.group, box.filter_in_tensor(first + i * WIDTH), to.z, to.y,
                                     to.x, values[i]);
            }
        });
    }
};

template <class First, class... Rest> struct Stages {
    First first;
    Stages<Rest...> rest;

    template <class Box, class View> __device__ __forceinline__ void run(const Box &box, const View &view) {
        first.run(box, view, [&](const auto &next) { rest.run(box, next); });
    }
};

template <class Last> struct Stages<Last> : Last {};

using AllStages = Stages<STAGE_LIST>;

} // namespace finishing

struct Finisher {
    using Shared = finishing::AllStages;

    // sums(filter, layer, row, column) is an output of the box. `team` has this thread's number, and the barrier.
    template <class Sums, class Team>
    static __device__ __forceinline__ void run(const fused::Functors &region, const Corner &corner, const Sums &sums,
                                               Shared &shared, const Team &team, float *partials) {
        shared.run(finishing::Box<Team>{region, corner, team, partials},
                   [&](u32 filter, const finishing::Place &at, finishing::Vector &values) {
#pragma unroll
                       for (u32 i = 0; i < finishing::WIDTH; ++i)
                           values[i] = sums(filter + i, at.z, at.y, at.x);
                   });
    }
};
