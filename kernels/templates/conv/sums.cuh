// A tile's sums in shared memory, from where whole warps store them along the output's rows.
//
//   FILTERS_ON_M   the filters are wgmma's 64 rows, and the positions its columns; otherwise the other way round
//   STORE_WIDTH    filters that the functors `finish` and `store` take
//   CLASSES        filters that are so far apart start at the same place in a sector, where that is heeded
//   FIRST_IN_SECTOR, IMAGE_STEP   where the output starts in a sector, and how much further each image does
//   HAS_RUNS       each layer of the box lies together in memory, and is stored from the sector in which it starts
//   SLICES         above 1, each slice of the input channels stores its sums as they are, for add_slices.cuh
#pragma once

#include "templates/conv/tile.cuh"

struct alignas(16) StagedSums {
    // Phases in x are interleaved, so that a row of outputs lies together. The padding spreads a fragment's rows over
    // the banks.
    static constexpr int LINE = POSITIONS * PHASES_X;
    static constexpr int PITCH = PHASES_Z * PHASES_Y * LINE + (!FILTERS_ON_M ? 4 : PHASES_X == 2 ? 16 : 8);

    float at[BOX_FILTERS][PITCH];

    __device__ __forceinline__ float operator()(u32 filter, u32 layer, u32 row, u32 column, u32 member = 0) const {
        const u32 plane = BAND ? layer / PHASES_Z * BAND : (member * PATCH_D + layer / PHASES_Z) * PATCH_PLANE;
        const u32 line = layer % PHASES_Z * PHASES_Y + row % PHASES_Y;
        return at[filter][line * LINE + (plane + row / PHASES_Y * PATCH_W) * PHASES_X + column];
    }

    __device__ __forceinline__ float operator()(u32 filter, const Output &output) const {
        return (*this)(filter, output.layer, output.row, output.column, output.member);
    }

    // Whether this thread finds a position, or a filter, whose largest sum is small beside what underflow may have
    // cost it. Single sums are not judged, as some cancel by chance. `scales` are those of the tile's filters.
    __device__ __forceinline__ bool finds_underflow(const OutputTile &tile, u32 images, const RowScale *scales,
                                                    float input_inverse, u32 thread) const {
        const auto is_large = [&](u32 filter, const Output &output) {
            const RowScale scale = scales[filter];
            const float least = (scale.least_sum + INPUTS * TAPS * LEAST_SUM_PER_UNDERFLOW) * scale.inverse;
            return scale.inverse > 0.0f && __fdividef(fabsf((*this)(filter, output)), least) >= input_inverse;
        };
        bool found = false;
#pragma unroll 1
        for (u32 index = thread; index < Output::COUNT; index += FINISHERS) {
            const Output output(tile, index, images);
            bool is_small = output.exists && output.has_taps(tile);
#pragma unroll 1
            for (int filter = 0; filter < BOX_FILTERS && is_small; ++filter)
                is_small = !is_large(filter, output);
            found |= is_small;
        }
#pragma unroll 1
        for (u32 filter = thread; filter < BOX_FILTERS; filter += FINISHERS) {
            bool is_small = scales[filter].inverse > 0.0f, has_outputs = false;
#pragma unroll 1
            for (int index = 0; index < Output::COUNT && is_small; ++index) {
                const Output output(tile, index, images);
                const bool counts = output.exists && output.has_taps(tile);
                has_outputs |= counts;
                is_small = !(counts && is_large(filter, output));
            }
            found |= is_small && has_outputs;
        }
        return found;
    }

#if !STAGED
    // The most filters, up to `most`, that make up a class evenly. They share the cost of finding their position.
    static __host__ __device__ constexpr int filters_together(int most) {
        return BOX_FILTERS / CLASSES % most == 0 && most % STORE_WIDTH == 0 ? most : filters_together(most - 1);
    }

    __device__ __forceinline__ void finish(const fused::Functors &region, const OutputTile &tile, u32 images,
                                           float *partials, u32 thread) const {
        // A thread takes one position of several filters.
        constexpr int TOGETHER = BOX_FILTERS / CLASSES % 16 == 0 ? 16 : filters_together(18);
        constexpr int PIECES = TOGETHER / STORE_WIDTH, APART = STORE_WIDTH * CLASSES, SECTOR = 8;
        // Lanes go along lines of so many rows.
        constexpr int ROWS = HAS_RUNS ? BOX_H : 1;
        constexpr int OWN = HAS_RUNS ? round_up(ROWS * OUT_W + SECTOR - 1, SECTOR) : BOX_W - OVERLAP * PHASES_X;
        constexpr int WHOLE_WARPS = round_up(Output::LINES / ROWS * OWN, WARP_SIZE);
        // From this piece on, a thread's filters may lie past the last.
        constexpr int FIRST_RAGGED = OUTPUTS % (TOGETHER * CLASSES) ? OUTPUTS % (TOGETHER * CLASSES) / APART : PIECES;
#pragma unroll 1
        for (u32 item = warp_index() * WARP_SIZE; item < BOX_FILTERS / TOGETHER * WHOLE_WARPS; item += FINISHERS) {
            const u32 bunch = item / WHOLE_WARPS, row = bunch / CLASSES * TOGETHER * CLASSES + bunch % CLASSES;
            const u32 index = item % WHOLE_WARPS + thread % WARP_SIZE, first = tile.filter_block * FILTERS + row;
            // A sector that is written in part must be read from memory first, so each belongs to one warp.
            const Output start(tile, index / OWN * ROWS, 0, images);
            const u32 plane = (tile.group * OUTPUTS + first) * OUT_D + start.z;
            const u32 place =
                FIRST_IN_SECTOR + start.image * IMAGE_STEP + (plane * OUT_H + (FLAT ? 0 : start.y)) * OUT_W;
            const u32 in_sector = HAS_RUNS || OVERLAP > 0 ? place % SECTOR : 0;
            const u32 along = OVERLAP * PHASES_X + index % OWN - in_sector, down = HAS_RUNS ? along / OUT_W : 0;
            const Output output(tile, index / OWN * ROWS + down, along - down * OUT_W, images);
            if (down >= ROWS || !output.exists || (OUTPUTS % BOX_FILTERS != 0 && first >= OUTPUTS))
                continue;
            float values[PIECES][STORE_WIDTH];
#pragma unroll
            for (int piece = 0; piece < PIECES; ++piece) {
#pragma unroll
                for (int i = 0; i < STORE_WIDTH; ++i)
                    values[piece][i] = (*this)(row + piece * APART + i, output);
                const fused::Index filter = fused::Index{first} + piece * APART;
                const bool is_past = piece >= FIRST_RAGGED && filter >= OUTPUTS;
                if constexpr (SLICES == 1)
                    region.finish(output.image, tile.group, is_past ? first : filter, output.z, output.y, output.x,
                                  values[piece]);
            }
#pragma unroll
            for (int piece = 0; piece < PIECES; ++piece) {
                const fused::Index filter = fused::Index{first} + piece * APART;
                if (piece >= FIRST_RAGGED && filter >= OUTPUTS)
                    break;
                if constexpr (SLICES == 1)
                    region.store(output.image, tile.group, filter, output.z, output.y, output.x, values[piece]);
                const i64 map = ((i64{tile.slice} * images + output.image) * GROUPS + tile.group) * OUTPUTS + filter;
#pragma unroll
                for (int i = 0; i < STORE_WIDTH && SLICES > 1; ++i)
                    partials[(((map + i) * OUT_D + output.z) * OUT_H + output.y) * OUT_W + output.x] = values[piece][i];
            }
        }
    }
#endif
};
