// The tiles of C that one launch could not form accurately, and that the next forms again on FMA units (simt.cuh).
#pragma once

#include "gemm/tile.cuh"

struct RedoList {
    static constexpr int ROWS = 64, COLUMNS = 128;

    u32 *flags; // whether there is any, then one for each tile; an earlier launch clears them

    __device__ __forceinline__ u32 &flag(const Problem &problem, int row, int column) const {
        return flags[1 + row / ROWS * ceil_div(problem.n, COLUMNS) + column / COLUMNS];
    }

    __device__ __forceinline__ void add(const Problem &problem, int row, int column) const {
        flags[0] = 1;
        flag(problem, row, column) = 1;
    }

    __device__ __forceinline__ bool is_empty() const {
        return flags[0] == 0;
    }
};
