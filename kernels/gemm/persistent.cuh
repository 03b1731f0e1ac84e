// The tiles that a persistent block of a core for sm_90a takes, one after another.
//
//   TILE_M, TILE_N   a block's tile
//   MULTICAST        blocks in a cluster that lie below one another and share each load of B
//   LEAST_DIAGONAL, MOST_DIAGONAL   if one is defined, only sums whose column less their row is within it are needed
//   ACROSS           if defined, tiles go along `group` columns of tiles before they move down
#pragma once

#include "gemm/tile.cuh"

template <int StepK, typename Visit>
__device__ __forceinline__ void for_each_tile(const Problem &whole, int group, Visit visit) {
    constexpr int ROWS = MULTICAST * TILE_M, COLUMNS = TILE_N - OVERLAP;
    const Problem problem{whole.m, whole.n - OVERLAP, whole.k, whole.slices};
    const u32 count = ceil_div<u32>(problem.m, ROWS) * ceil_div<u32>(problem.n, COLUMNS) * problem.slices * BATCHES;
#pragma unroll 1
    for (u32 index = blockIdx.x / MULTICAST; index < count; index += gridDim.x / MULTICAST) {
#ifdef ACROSS
        const Tile turned =
            locate_tile<COLUMNS, ROWS, StepK>({problem.n, problem.m, problem.k, problem.slices}, index, group);
        Tile tile = turned;
        tile.row = turned.column, tile.column = turned.row;
#else
        Tile tile = locate_tile<ROWS, COLUMNS, StepK>(problem, index, group);
#endif
#ifdef LEAST_DIAGONAL
        if (tile.column + TILE_N - 1 - tile.row < LEAST_DIAGONAL)
            tile.steps = 0;
#elif defined MOST_DIAGONAL
        if (tile.column - (tile.row + ROWS - 1) > MOST_DIAGONAL)
            tile.steps = 0;
#endif
        tile.row += blockIdx.x % MULTICAST * TILE_M;
        visit(tile);
    }
}
