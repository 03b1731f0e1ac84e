// What passes from the warp of hopper.cuh that loads to those that multiply.
#pragma once

#include "common/scaled_fp16.cuh"
#include "common/tma.cuh"
#include "common/wgmma.cuh"
#include "templates/attention/common.cuh"

constexpr int QUERIES = 64 * GROUPS, TILES = ceil_div(QUERY_COUNT, QUERIES), STEPS = ceil_div(KEY_COUNT, KEYS);
// Whether a job's steps differ in more than their position.
constexpr bool HAS_NOTES = SCALED || SURVEYS || MASKS_KEYS;

// Rows in panels that are as wide as TMA's swizzle. The panels of a low part follow those of the high part.
template <int Rows, int Pitch> struct Panels {
    static constexpr int ROW_BYTES = Pitch % 64 ? 64 : 128, COLUMNS = ROW_BYTES / 2, COUNT = PARTS * Pitch / COLUMNS;
    static constexpr int PANEL_BYTES = Rows * ROW_BYTES;
    u8 bytes[COUNT][PANEL_BYTES];

    // Before the swizzle.
    __device__ __forceinline__ static constexpr u32 offset(int part, int row, int column) {
        return (part * Pitch + column) / COLUMNS * PANEL_BYTES + row * ROW_BYTES + column % COLUMNS * 2;
    }
};

using Queries = Panels<QUERIES, PITCH>;
using Keys = Panels<KEYS, PITCH>;
using Values = Panels<KEYS, VALUE_PITCH>;

template <int Stages> struct Ring {
    Mbarrier full[Stages], empty[Stages];

    __device__ __forceinline__ void init(u32 readers) {
        for (int i = 0; i < Stages; ++i) {
            full[i].init(1);
            empty[i].init(readers);
        }
    }
};

// One with no step ends the block's work.
struct Job {
    u32 matrix;
    int top, steps;
    float query_largest[GROUPS], key_largest, value_largest;
};

struct Note {
    int step;
    bool is_masked;
    float key_down, value_down;
    u32 bits[4];
};

struct Shared {
    Queries queries[QUERY_STAGES];
    Keys keys[STAGES];
    Values values[STAGES];
    Ring<QUERY_STAGES> query_ring;
    Ring<STAGES> key_ring, value_ring;
    Job jobs[QUERY_STAGES];
    Note notes[STAGES];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

struct Problem {
    fused::Functors region;
    u32 matrices;
    const Tile *classes;
    const u32 *bits;
    u32 *counters; // of the jobs that were taken, and whether any band is flagged
    u8 *flags;
};

// The mask's tile for a job's step 0.
__device__ __forceinline__ u32 first_mask_tile_of(u32 matrix, u32 top) {
    return (matrix / MASK_GROUP * TILES + top / QUERIES) * STEPS;
}

__device__ __forceinline__ bool is_finite(float magnitude) {
    return magnitude < -minus_infinity();
}
