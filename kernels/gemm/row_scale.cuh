// Operands in fp16 with a scale for each row. The scale fits a row's largest values; ones far below them underflow,
// which matters only where the other operand is large enough to make them count. So pack.cu bounds what each row has
// lost, the core compares that with its sums, and a tile where it is not negligible goes on the redo list.
#pragma once

#include "common/warp.cuh"
#include "gemm/redo_list.cuh"

struct alignas(8) RowScale {
    float inverse;   // undoes the scale; 0 for a row of zeros
    float least_sum; // beside a scaled sum of this magnitude, the row's underflow is less than one rounding
};

// The scales of one matrix of a batch: its rows', and then empty ones for any tile that hangs over.
__device__ __forceinline__ int scales_per_matrix(int rows) {
    return round_up(rows, 2) + 256;
}

// Whether underflow is negligible in each row and in each column of the warp's unscaled sums, by the 1-norm. Single
// sums are not judged, as some cancel by chance. Splitting turns infinity into NaN, so NaN fails as well.
template <typename Fragment>
__device__ __forceinline__ bool underflow_is_negligible(Fragment &fragment, const RowScale (&of_row)[2],
                                                        const RowScale *of_column) {
    // A sum should reach (a.least_sum + b.least_sum) a.inverse b.inverse, which can be added up one side at a time.
    const auto terms = [](RowScale scale) { return make_float2(scale.inverse, scale.least_sum * scale.inverse); };
    const auto least = [](float2 a, float2 b) { return a.x * b.y + a.y * b.x; };
    const float2 rows[] = {terms(of_row[0]), terms(of_row[1])};
    const float2 all_rows = make_float2(warp_sum(rows[0].x + rows[1].x) / 4, warp_sum(rows[0].y + rows[1].y) / 4);
    float2 own_columns = {};
    float row_norms[2] = {};
    bool negligible = true;
#pragma unroll
    for (int first = 0; first < 2 * Fragment::RUNS; first += 8) {
        float column_norms[8] = {};
#pragma unroll
        for (int c = first; c < first + 8 && c < 2 * Fragment::RUNS; ++c) {
            const float upper = fabsf(fragment.at(0, c / 2, c % 2)), lower = fabsf(fragment.at(1, c / 2, c % 2));
            column_norms[c - first] = upper + lower;
            row_norms[0] += upper, row_norms[1] += lower;
        }
        sum_across_lanes<Fragment::ROW_LANES>(column_norms, first, [&](u32 c, float norm) {
            if (Fragment::RUNS % 4 > 0 && c >= 2 * Fragment::RUNS)
                return;
            const float2 column = terms(of_column[fragment.column(c / 2) + c % 2]);
            own_columns.x += column.x, own_columns.y += column.y;
            negligible &= norm >= least(all_rows, column);
        });
    }
    const float2 all_columns = make_float2(warp_sum(own_columns.x), warp_sum(own_columns.y));
#pragma unroll
    for (int i = 0; i < 2; ++i)
        negligible &= warp_sum<4>(row_norms[i]) >= least(rows[i], all_columns);
    return __all_sync(ALL_LANES, negligible);
}

template <int TileM, int TileN> struct RowScales {
    const RowScale *a, *b; // padded to whole tiles with zeros
    RedoList redo;

    __device__ __forceinline__ RowScales of_batch(const Problem &problem, u32 batch) const {
        return {a + i64{batch % A_BATCHES} * scales_per_matrix(problem.m),
                b + i64{batch % B_BATCHES} * scales_per_matrix(problem.n), redo};
    }

    __device__ __forceinline__ void prefetch(const Problem &problem, const Tile &tile) const {
        prefetch_range<TileM>(a, tile.row, problem.m);
        prefetch_range<TileN>(b, tile.column, problem.n);
    }

    // Called by whole warps, whose sums are 16 rows of the tile.
    template <typename Fragment>
    __device__ __forceinline__ void unscale(Fragment &fragment, const Problem &problem, const Tile &tile) const {
        unscale(fragment, {a[fragment.row(0)], a[fragment.row(1)]}, problem, tile);
    }

    // The same, with the scales of the thread's two rows at hand.
    template <typename Fragment>
    __device__ __forceinline__ void unscale(Fragment &fragment, const RowScale (&of_row)[2], const Problem &problem,
                                            const Tile &tile) const {
        struct alignas(16) Pair {
            RowScale at[2];
        };
        float smallest = 0x1p127f, least_sum = 0.0f;
#pragma unroll
        for (int j = 0; j < Fragment::RUNS; ++j) {
            const Pair of_column = *reinterpret_cast<const Pair *>(b + fragment.column(j));
#pragma unroll
            for (int w = 0; w < 2; ++w) {
                least_sum = fmaxf(least_sum, of_column.at[w].least_sum);
#pragma unroll
                for (int i = 0; i < 2; ++i) {
                    float &sum = fragment.at(i, j, w);
                    smallest = fminf(smallest, fabsf(sum));
                    sum = sum * of_row[i].inverse * of_column.at[w].inverse;
                }
            }
        }
        // Nearly always, every single sum is large enough.
        least_sum += fmaxf(of_row[0].least_sum, of_row[1].least_sum);
        if (__all_sync(ALL_LANES, smallest >= least_sum) || tile.steps == 0 ||
            underflow_is_negligible(fragment, of_row, b))
            return;
        // The list's tiles start at multiples of 32 columns, so this meets each that the warp has part of.
        constexpr int SPACING = TileN % 32 == 0 ? 32 : 8;
        const int column = tile.column + threadIdx.x % (TileN / SPACING) * SPACING;
        const int top = fragment.row(0) / Fragment::BAND_ROWS * Fragment::BAND_ROWS;
        if (top < problem.m && column < problem.n)
            redo.add(problem, tile.batch, top, column);
    }
};
