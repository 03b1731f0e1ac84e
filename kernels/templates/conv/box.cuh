// What the stages of finisher.cuh share. Each is given a box of values as a *view*: view(filter, at, values) computes
// WIDTH neighbouring filters at one place in the box. A view can be read anywhere in the box, also past the tensor.
//
//   BOX_FILTERS, BOX_D, BOX_H, BOX_W   the box, in the convolution's outputs
//   BOX_STEP_Z, BOX_STEP_Y             from one of its layers or rows to the next; 1 along an axis that is pooled
//   STAGE_CHANNELS                     the filters that are finished. In the last of several boxes, some may not exist
//   FINISHERS                          threads that finish it
//   COVERED_D, COVERED_H, COVERED_W    the outputs that reach the result; pools drop a remainder
#pragma once

#include "common/types.cuh"

// The first output of a box.
struct Corner {
    u32 image, group, filter, z, y, x;
};

namespace finishing {

constexpr u32 WIDTH = STAGE_WIDTH;
constexpr u32 CHANNELS = STAGE_CHANNELS, VECTORS = CHANNELS / WIDTH;
using Vector = float[WIDTH];

// How many vectors, up to `most`, a thread takes at each of `places`, so that every thread still has work.
__host__ __device__ constexpr u32 vectors_together(u32 places, u32 most) {
    return most == 1 || (VECTORS % most == 0 && VECTORS / most * places >= FINISHERS)
               ? most
               : vectors_together(places, most / 2);
}

// Bunches of vectors, one of which a thread takes at one of Places. Narrow vectors come in any number, so their bunches
// have the size that ends the last turn soonest. The last bunch then starts earlier, and repeats some work.
template <u32 Places, u32 Most> struct Bunches {
    static __host__ __device__ constexpr u32 cost(u32 size) {
        constexpr u32 OF_PLACE = 3; // in values
        return ceil_div(ceil_div(VECTORS, size) * Places, u32{FINISHERS}) * (size * WIDTH + OF_PLACE);
    }

    static __host__ __device__ constexpr u32 best_size() {
        u32 best = 1;
        for (u32 size = 2; size <= VECTORS && size * WIDTH <= Most + 1 + Most / 8; ++size)
            best = cost(size) < cost(best) ? size : best;
        return WIDTH == 4 ? vectors_together(Places, Most / WIDTH) : best;
    }

    static constexpr u32 SIZE = best_size(), COUNT = ceil_div(VECTORS, SIZE);

    static __device__ __forceinline__ u32 first_vector(u32 bunch) {
        return VECTORS % SIZE == 0 ? bunch * SIZE : min(bunch * SIZE, VECTORS - SIZE);
    }

    // Whether a vector of a bunch is not also in the one before.
    static __device__ __forceinline__ bool is_own(u32 bunch, u32 vector) {
        return VECTORS % SIZE == 0 || vector >= bunch * SIZE;
    }
};

struct Place {
    u32 z, y, x;
};

// The places of a box and of the tensor, after pools whose windows come to Z x Y x X outputs.
template <u32 Z, u32 Y, u32 X> struct Grid {
    static constexpr u32 D = BOX_D / Z, H = BOX_H / Y, W = BOX_W / X, COUNT = D * H * W;
    static constexpr u32 ALL_D = COVERED_D / Z, ALL_H = COVERED_H / Y, ALL_W = COVERED_W / X;
    static constexpr bool WHOLE_D = ALL_D % (D * BOX_STEP_Z) == 0, WHOLE_H = ALL_H % (H * BOX_STEP_Y) == 0;
    static constexpr bool WHOLE_W = ALL_W % W == 0;

    static __device__ __forceinline__ Place place(u32 index) {
        return {D == 1 ? 0 : index / (H * W), index / W % H, index % W};
    }

    static __device__ __forceinline__ u32 index(const Place &at) {
        return (at.z * H + at.y) * W + at.x;
    }

    static __device__ __forceinline__ Place in_tensor(const Corner &corner, const Place &at) {
        return {corner.z / Z + at.z * BOX_STEP_Z, corner.y / Y + at.y * BOX_STEP_Y, corner.x / X + at.x};
    }

    static __device__ __forceinline__ bool exists(const Corner &corner, const Place &at) {
        const Place to = in_tensor(corner, at);
        return (WHOLE_D || to.z < ALL_D) && (WHOLE_H || to.y < ALL_H) && (WHOLE_W || to.x < ALL_W);
    }

    static __device__ __forceinline__ Place nearest_in_tensor(const Corner &corner, const Place &at) {
        const Place to = in_tensor(corner, at);
        return {WHOLE_D ? to.z : min(to.z, ALL_D - 1), WHOLE_H ? to.y : min(to.y, ALL_H - 1),
                WHOLE_W ? to.x : min(to.x, ALL_W - 1)};
    }

    // The boxes of one image are numbered.
    static constexpr u32 BOXES_H = ceil_div(ALL_H, H *BOX_STEP_Y) * BOX_STEP_Y, BOXES_W = ceil_div(ALL_W, W);
    static constexpr u32 BOXES = ceil_div(ALL_D, D *BOX_STEP_Z) * BOX_STEP_Z * BOXES_H * BOXES_W;

    static __device__ __forceinline__ u32 number(const Corner &corner) {
        const auto along = [](u32 first, u32 size, u32 step) { return first / (size * step) * step + first % step; };
        return (along(corner.z, BOX_D, BOX_STEP_Z) * BOXES_H + along(corner.y, BOX_H, BOX_STEP_Y)) * BOXES_W +
               along(corner.x, BOX_W, 1);
    }
};

template <class Team> struct Box {
    const fused::Functors &region;
    const Corner &corner;
    const Team &team;
    float *partials;

    __device__ __forceinline__ bool has_filter(u32 filter) const {
        return OUTPUTS % CHANNELS == 0 || corner.filter + filter < OUTPUTS;
    }

    // The first filter of the nearest vector that exists.
    __device__ __forceinline__ u32 filter_in_tensor(u32 filter) const {
        return has_filter(filter) ? (OUTPUTS <= CHANNELS ? 0 : corner.filter) + filter : OUTPUTS - WIDTH;
    }

    // Shares out Count items. Whole warps take each turn, so `work` may get an item past the last.
    template <u32 Count, class Work> __device__ __forceinline__ void share(Work work) const {
#pragma unroll 1
        for (u32 item = team.thread; item < round_up(Count, u32{WARP_SIZE}); item += FINISHERS)
            work(item);
    }
};

} // namespace finishing
