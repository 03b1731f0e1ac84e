// A map whose inputs are contiguous down its rows. A block computes a tile with its threads along the rows, and
// stores it with them along the columns.
//
//   BLOCK                        threads
//   TILE_ROWS, TILE_COLUMNS      the tile, whose runs are a multiple of BLOCK
//   ROW_WIDTH, COLUMN_WIDTH      neighbours in one run of `load` and of `store`; they divide the rows and the columns
#pragma once

#include "common/dependent_launch.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK) transpose(long long rows, long long columns, FUSED_PARAMETERS) {
    using fused::Index;
    __shared__ fused::Value tile[TILE_ROWS][TILE_COLUMNS + 1];
    const fused::Functors region{FUSED_ARGUMENTS};
    const Index row_count = rows, column_count = columns, across = (column_count + TILE_COLUMNS - 1) / TILE_COLUMNS;
    const Index top = blockIdx.x / across * TILE_ROWS, left = blockIdx.x % across * TILE_COLUMNS;
    start_next_launch();
    wait_for_previous_launch();

    // Beyond the edge the last run is computed again, so that no load waits behind a branch.
#pragma unroll
    for (int turn = 0; turn < TILE_ROWS * TILE_COLUMNS / ROW_WIDTH / BLOCK; ++turn) {
        const int first = (turn * BLOCK + threadIdx.x) * ROW_WIDTH, row = first % TILE_ROWS, column = first / TILE_ROWS;
        fused::Value values[ROW_WIDTH];
        region.load(min(top + row, row_count - ROW_WIDTH), min(left + column, column_count - 1), values);
#pragma unroll
        for (int lane = 0; lane < ROW_WIDTH; ++lane)
            tile[row + lane][column] = values[lane];
    }
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < TILE_ROWS * TILE_COLUMNS / COLUMN_WIDTH / BLOCK; ++turn) {
        const int first = (turn * BLOCK + threadIdx.x) * COLUMN_WIDTH;
        const int row = first / TILE_COLUMNS, column = first % TILE_COLUMNS;
        fused::Value values[COLUMN_WIDTH];
#pragma unroll
        for (int lane = 0; lane < COLUMN_WIDTH; ++lane)
            values[lane] = tile[row][column + lane];
        if (top + row < row_count && left + column < column_count)
            region.store(top + row, left + column, values);
    }
}
