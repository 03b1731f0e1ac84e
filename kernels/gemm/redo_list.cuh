// The tiles of C that one launch could not form accurately, and that the next forms again on FMA units (simt.cuh).
#pragma once

#include "gemm/tile.cuh"

struct RedoList {
    static constexpr int ROWS = 64, COLUMNS = 128;

    u32 *flags; // whether there is any, then one for each tile; an earlier launch clears them

    __device__ __forceinline__ u32 &flag(const Problem &problem, int batch, int row, int column) const {
        const int rows_above = batch * ceil_div(problem.m, ROWS) + row / ROWS;
        return flags[1 + rows_above * ceil_div(problem.n, COLUMNS) + column / COLUMNS];
    }

    __device__ __forceinline__ void add(const Problem &problem, int batch, int row, int column) const {
        flags[0] = 1;
        flag(problem, batch, row, column) = 1;
    }

    __device__ __forceinline__ bool is_empty() const {
        return flags[0] == 0;
    }
};
