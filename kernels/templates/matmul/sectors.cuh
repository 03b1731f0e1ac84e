// Stores of whole sectors into rows that start anywhere in one, for epilogue.cuh. Memory takes several times as long
// over a sector that is written in parts. So tiles overlap by a sector, and each stores its rows from their first
// boundary on. The functors are peeled, and count the rows of all matrices together.
#pragma once

#include "gemm/tile.cuh"

struct Sectors {
    static_assert(OVERLAP == 8 && STORE_WIDTH == 4 && !SWAPPED);

    const fused::Functors &region;
    const Problem &problem;
    const Tile &tile;

    __device__ __forceinline__ fused::Index line(int row) const {
        return fused::Index{tile.batch} * problem.m + row;
    }

    // The columns before the row's first whole sector.
    __device__ __forceinline__ int head(int row) const {
        return (0 - line(row) * problem.n) % OVERLAP;
    }

    // The end of the row's whole vectors, counted from its head.
    __device__ __forceinline__ int end(int row) const {
        return (problem.n - head(row)) & -STORE_WIDTH;
    }

    // Of the eight columns from `first` on, stores those that is_wanted(row, column), one by one.
    template <typename Fragment, typename Test>
    __device__ __forceinline__ void store_singly(Fragment &fragment, int first, Test is_wanted) const {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const int row = fragment.row(i / 2), column = first + ((fragment.column(0) + i % 2 - first) & 7);
            float value[1] = {};
#pragma unroll
            for (int j = 0; j < Fragment::RUNS; ++j)
                value[0] = fragment.column(j) + i % 2 == column ? fragment.at(i / 2, j, i % 2) : value[0];
            if (row < problem.m && is_wanted(row, column)) {
                region.finish(line(row), column, value);
                region.store(line(row), column, value);
            }
        }
    }

    // Stores the ends of the rows, and moves each row's sums to the left by its head. The last run is then spent.
    template <typename Fragment> __device__ __forceinline__ void align(Fragment &fragment) const {
        if (tile.column == 0)
            store_singly(fragment, 0, [&](int row, int column) { return column < head(row); });
        if (tile.column + TILE_N >= problem.n)
            store_singly(fragment, problem.n - OVERLAP, [&](int row, int column) {
                return column >= head(row) + min(end(row), tile.column + TILE_N - OVERLAP);
            });
        const int own = threadIdx.x % 4 * 2;
#pragma unroll
        for (int i = 0; i < Fragment::ROWS; ++i) {
            const int shift = head(fragment.row(i));
#pragma unroll
            for (int j = 0; j + 1 < Fragment::RUNS; ++j) {
                const float left = own < shift ? fragment.at(i, j + 1, 0) : fragment.at(i, j, 0);
                const float right = own + 1 < shift ? fragment.at(i, j + 1, 1) : fragment.at(i, j, 1);
                fragment.at(i, j, 0) = __shfl_sync(ALL_LANES, shift % 2 ? right : left, (own + shift) / 2 % 4, 4);
                fragment.at(i, j, 1) = __shfl_sync(ALL_LANES, shift % 2 ? left : right, (own + shift + 1) / 2 % 4, 4);
            }
        }
    }

    // These take a vector of a fragment that is aligned.
    __device__ __forceinline__ void finish(int row, int column, float (&values)[STORE_WIDTH]) const {
        row = min(row, problem.m - 1);
        region.finish(line(row), head(row) + min(column, end(row) - STORE_WIDTH), values);
    }

    __device__ __forceinline__ void store(int row, int column, const float (&values)[STORE_WIDTH]) const {
        if (row < problem.m && column < end(row))
            region.store(line(row), head(row) + column, values);
    }
};
