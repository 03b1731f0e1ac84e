// The epilogue of gemm_gelu. A is the weight and B is x, so a column of C holds the outputs of one row of x.
// Each warp adds bias - subtract to its band of rows and sums it, giving partials[band][slice][row of x].
#pragma once

#include "common/warp.cuh"
#include "gemm/tile.cuh"

#define EPILOGUE_PARAMETERS const float *bias, const float *subtract, float *partials
#define EPILOGUE_ARGUMENTS bias, subtract, partials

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
