// One tile of a convolution by patches: a box of outputs, for FILTERS filters.
//
// It has TILE_IMAGES x TILE_D x TILE_H x TILE_W positions in each of PHASES_Z x PHASES_Y x PHASES_X phases; along an
// axis these are all phases, or one. Its patch of the input has PATCH_D planes in each image. Positions are
// numbered as in the patch, so that a tap is one shift of all of them. The numbers that fall between the tile's rows
// are multiplied too, and dropped.
//
//   POSITIONS            the numbers that are multiplied
//   BAND                 if not 0, each layer in z has this many of them, and those between the layers are skipped
//   COVERED_D, _H, _W    the outputs that matter
//   PATCH_PLANE, PATCH_W positions in a plane of the patch, and in a row
//   ACROSS_COUNT         tiles along a row
//   OVERLAP              positions at a tile's start that the one before also has. Where its rows do not start at whole
//                        sectors of memory, it can then store whole sectors all the same. Coordinates wrap below 0
//   FLAT                 a plane of outputs is taken as one row, so that a tile starts and ends anywhere in it
#pragma once

#include "templates/conv/schedule.cuh"

constexpr int PHASES = PHASES_Z * PHASES_Y * PHASES_X;
constexpr int BOX_D = TILE_D * PHASES_Z, BOX_H = TILE_H * PHASES_Y, BOX_W = TILE_W * PHASES_X;
constexpr int BOX_STEP_Z = OUT_STRIDE_Z / PHASES_Z, BOX_STEP_Y = OUT_STRIDE_Y / PHASES_Y;
constexpr int BOX_STEP_X = OUT_STRIDE_X / PHASES_X;
constexpr int BOX_FILTERS = OUTPUTS < FILTERS ? round_up(OUTPUTS, 8) : FILTERS;

// The warps of one role.
template <int Barrier, int Threads> struct Crew {
    u32 thread;

    __device__ __forceinline__ void sync() const {
        named_barrier_sync(Barrier, Threads);
    }
};

struct OutputTile {
    static constexpr u32 SHARE = ceil_div(CHUNKS, SLICES);

    u32 set, filter_block, slice, group, image, z, y, x;
    u32 skipped = 0; // positions of row y that come before a FLAT tile

    // Tiles that read the same input are neighbours.
    __device__ __forceinline__ explicit OutputTile(u32 index) {
        const auto next = [&](u32 count) {
            const u32 digit = index % count;
            index /= count;
            return digit;
        };
        set = next(SET_COUNT);
        // Sets differ in their taps, so a block must not meet the same one every time.
        if constexpr (BLOCKS % SET_COUNT == 0)
            set = (set + index / (BLOCKS / SET_COUNT)) % SET_COUNT;
        filter_block = next(FILTER_BLOCKS);
        slice = next(SLICES);
        x = next(ACROSS_COUNT) * (TILE_W - OVERLAP) - OVERLAP;
        if constexpr (FLAT) {
            constexpr u32 ROW = OUT_W / PHASES_X;
            y = (x + OVERLAP * ROW) / ROW - OVERLAP, skipped = (x + OVERLAP * ROW) % ROW, x = 0;
        } else {
            y = next(ceil_div(COVERED_H, TILE_H * OUT_STRIDE_Y)) * TILE_H;
        }
        z = next(ceil_div(COVERED_D, TILE_D * OUT_STRIDE_Z)) * TILE_D;
        group = next(GROUPS);
        image = index * TILE_IMAGES;
    }

    __device__ __forceinline__ const PhaseSet &phases() const {
        return PHASE_SETS[set];
    }

    __device__ __forceinline__ bool has_steps() const {
        return phases().passes > 0 && slice * SHARE < CHUNKS;
    }

    // Calls visit(chunk, pass) for each patch. With a tail, the chunks of a pass follow one another.
    template <class Visit> __device__ __forceinline__ void for_each_step(Visit visit) const {
#if TAIL
#pragma unroll 1
        for (u32 step = 0; step < phases().passes * CHUNKS; ++step)
            visit(step % CHUNKS, PASSES[phases().first_pass + step / CHUNKS]);
#else
#pragma unroll 1
        for (u32 chunk = slice * SHARE; chunk < min(u32{CHUNKS}, (slice + 1) * SHARE); ++chunk) {
#pragma unroll 1
            for (int pass = 0; pass < phases().passes; ++pass)
                visit(chunk, PASSES[phases().first_pass + pass]);
        }
#endif
    }
};

// One of the box's outputs. Its lines are the rows of all layers.
struct Output {
    static constexpr int LINES = TILE_IMAGES * BOX_D * BOX_H, COUNT = LINES * BOX_W;

    u32 member, layer, row, column; // in the box, whose members are images
    u32 image, z, y, x;
    bool exists;

    Output() = default;

    __device__ __forceinline__ Output(const OutputTile &tile, u32 index, u32 images)
        : Output(tile, index / BOX_W, index % BOX_W, images) {
    }

    __device__ __forceinline__ Output(const OutputTile &tile, u32 line, u32 across, u32 images)
        : member(TILE_IMAGES > 1 ? line / (BOX_H * BOX_D) : 0), layer(line / BOX_H % BOX_D), row(line % BOX_H),
          column(across), image(tile.image + member) {
        z = tile.z * OUT_STRIDE_Z + (BOX_STEP_Z > 1 ? tile.phases().z : 0) + layer * BOX_STEP_Z;
        y = tile.y * OUT_STRIDE_Y + (BOX_STEP_Y > 1 ? tile.phases().y : 0) + row * BOX_STEP_Y;
        x = tile.x * OUT_STRIDE_X + (BOX_STEP_X > 1 ? tile.phases().x : 0) + column * BOX_STEP_X;
        if constexpr (FLAT) {
            const u32 from_row = tile.skipped * PHASES_X + across;
            y += from_row / OUT_W, x = from_row % OUT_W, column += from_row / OUT_W * u32(PATCH_W * PHASES_X - OUT_W);
        }
        exists =
            line < LINES && (TILE_IMAGES == 1 || image < images) && z < COVERED_D && y < COVERED_H && x < COVERED_W;
    }

    __device__ __forceinline__ bool has_taps(const OutputTile &tile) const {
        const u32 phase = (layer % PHASES_Z * PHASES_Y + row % PHASES_Y) * PHASES_X + column % PHASES_X;
        return tile.phases().with_taps >> phase & 1;
    }
};
