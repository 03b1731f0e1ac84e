// A tile's sums in shared memory.
//
//   FILTERS_ON_M   the filters are wgmma's 64 rows, and the positions its columns; otherwise the other way round
#pragma once

#include "templates/conv/tile.cuh"

struct alignas(16) StagedSums {
    // Phases in x are interleaved, so that a row of outputs lies together. The padding spreads a fragment's rows over
    // the banks.
    static constexpr int LINE = POSITIONS * PHASES_X;
    static constexpr int PITCH = PHASES_Z * PHASES_Y * LINE + (!FILTERS_ON_M ? 4 : PHASES_X == 2 ? 16 : 8);

    float at[BOX_FILTERS][PITCH];

    static __device__ __forceinline__ u32 place_of(u32 layer, u32 row, u32 column, u32 member = 0) {
        const u32 plane = BAND ? layer / PHASES_Z * BAND : (member * PATCH_D + layer / PHASES_Z) * PATCH_PLANE;
        const u32 line = layer % PHASES_Z * PHASES_Y + row % PHASES_Y;
        return line * LINE + (plane + row / PHASES_Y * PATCH_W) * PHASES_X + column;
    }

    static __device__ __forceinline__ u32 place_of(const Output &output) {
        return place_of(output.layer, output.row, output.column, output.member);
    }

    __device__ __forceinline__ float operator()(u32 filter, u32 layer, u32 row, u32 column) const {
        return at[filter][place_of(layer, row, column)];
    }

    // Whether this thread finds a position, or a filter, whose largest sum is small beside what underflow may have
    // cost it. Single sums are not judged, as some cancel by chance. `scales` are those of the tile's filters.
    __device__ __forceinline__ bool finds_underflow(const OutputTile &tile, u32 images, const RowScale *scales,
                                                    float input_inverse, u32 thread) const {
        const auto is_large = [&](u32 filter, const Output &output) {
            const RowScale scale = scales[filter];
            const float least = (scale.least_sum + INPUTS * TAPS * LEAST_SUM_PER_UNDERFLOW) * scale.inverse;
            return scale.inverse > 0.0f && __fdividef(fabsf(at[filter][place_of(output)]), least) >= input_inverse;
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
};
