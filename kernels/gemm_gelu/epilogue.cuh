// The epilogue of gemm_gelu. A is the weight and B is x, so a column of C holds the outputs of one row of x.
// Each warp adds bias - subtract to its band of rows and sums it, giving partials[band][slice][row of x].
#pragma once

#include "gemm/tile.cuh"

#define EPILOGUE_PARAMETERS const float *bias, const float *subtract, float *partials
#define EPILOGUE_ARGUMENTS bias, subtract, partials

// Sums `values` across the lanes that differ in the bits of LANES. At each bit a lane hands half of its values to its
// partner and sums the other half, which takes far fewer shuffles than summing all values in all lanes.
// Calls emit(index, total) for the totals that end in this lane; values[i] stands for index first + i * STRIDE.
template <int LANES, int STRIDE = 1, int COUNT, typename Emit>
__device__ __forceinline__ void sum_across_lanes(const float (&values)[COUNT], int first, Emit emit) {
    if constexpr (LANES == 0) {
#pragma unroll
        for (int i = 0; i < COUNT; ++i)
            emit(first + i * STRIDE, values[i]);
    } else {
        static_assert(COUNT % 2 == 0);
        constexpr int BIT = LANES & -LANES;
        const bool odd = threadIdx.x & BIT;
        float kept[COUNT / 2];
#pragma unroll
        for (int i = 0; i < COUNT / 2; ++i) {
            const float left = values[2 * i], right = values[2 * i + 1];
            kept[i] = (odd ? right : left) + __shfl_xor_sync(ALL_LANES, odd ? left : right, BIT);
        }
        sum_across_lanes<LANES - BIT, 2 * STRIDE>(kept, first + odd * STRIDE, emit);
    }
}

struct Epilogue {
    const float *bias, *subtract;
    float *partials;

    __device__ __forceinline__ void prefetch(const Problem &problem, const Tile &tile) const {
        prefetch_range<TILE_M>(bias, tile.row, problem.m);
        prefetch_range<TILE_M>(subtract, tile.row, problem.m);
    }

    template <typename Fragment>
    __device__ __forceinline__ void finish(const Problem &problem, const Tile &tile, Fragment &fragment) const {
        constexpr int WIDTH = Fragment::WIDTH, COLUMNS = Fragment::RUNS * WIDTH;
        const int band = fragment.row(0) / Fragment::BAND_ROWS;
        if (band * Fragment::BAND_ROWS >= problem.m)
            return;

        float offset = 0.0f;
#pragma unroll
        for (int i = 0; i < Fragment::ROWS; ++i)
            if (tile.slice == 0 && fragment.row(i) < problem.m)
                offset += __ldg(bias + fragment.row(i)) - __ldg(subtract + fragment.row(i));

        float totals[COLUMNS];
#pragma unroll
        for (int c = 0; c < COLUMNS; ++c) {
            totals[c] = offset;
#pragma unroll
            for (int i = 0; i < Fragment::ROWS; ++i)
                if (fragment.row(i) < problem.m)
                    totals[c] += fragment.at(i, c / WIDTH, c % WIDTH);
        }

        float *line = partials + (i64{band} * problem.slices + tile.slice) * problem.n;
        sum_across_lanes<Fragment::ROW_LANES>(totals, 0, [&](u32 c, float total) {
            const int column = fragment.column(c / WIDTH) + c % WIDTH;
            if (column < problem.n)
                line[column] = total;
        });
    }
};
