// What the GEMM cores share. A core forms C = A B^T, with A (m x k) and B (n x k) both row-major, and hands each
// thread's share of a tile of C, a fragment, to an epilogue. K may be cut into slices that different blocks take.
//
// A source includes an epilogue, then a core. The epilogue defines EPILOGUE_PARAMETERS, the kernel's last
// parameters, EPILOGUE_ARGUMENTS, their names, and `struct Epilogue`, made from those names, with
//   prefetch(problem, tile)            called by every thread before the product
//   finish(problem, tile, fragment)    called by whole warps after it; rows and columns may lie outside C
//
// A fragment has ROWS rows, row(i), and RUNS runs of WIDTH neighbouring columns that start at column(j); at(i, j, w)
// is one sum. Lanes that differ only in the bits of ROW_LANES have the same columns, and together a band of BAND_ROWS.
//
//   BATCHES          products in one launch, if not 1. Product i takes matrix i % A_BATCHES of A, and likewise of B
//   FUSED_OPERANDS   the portable cores get A and B from the epilogue (see templates/matmul/operands.cuh)
//   OVERLAP          columns that a persistent core's tile shares with the next
//   DEPENDENT        they wait for the previous launch
#pragma once

#include "common/prefetch.cuh"
#include "common/types.cuh"

#ifndef BATCHES
#define BATCHES 1
#define A_BATCHES 1
#define B_BATCHES 1
#endif
#ifndef DEPENDENT
#define DEPENDENT 0
#endif
#ifndef OVERLAP
#define OVERLAP 0
#endif
#ifndef FUSED_OPERANDS
#define FUSED_OPERANDS 0
#endif

struct Problem {
    int m, n, k;
    int slices; // a power of two
};

struct Tile {
    int row, column;
    int slice;
    int first_step, steps; // its slice of K, in steps of the core's main loop; may be empty
    u32 batch;
};

// Slices of one tile are neighbours. Tiles go down `group` rows of tiles before they move right, so that the tiles in
// progress at one time form a rough square and share their operands in L2.
template <int ROWS, int COLUMNS, int STEP_K>
__device__ __forceinline__ Tile locate_tile(const Problem &problem, u32 index, u32 group) {
    // A small product waits for each division here before its first load, so the avoidable ones are avoided.
    const int slice_bits = __popc(problem.slices - 1);
    const u32 tiles = ceil_div<u32>(problem.m, ROWS) * ceil_div<u32>(problem.n, COLUMNS);
    const u32 batch = BATCHES > 1 ? (index >> slice_bits) / tiles : 0;
    const u32 slice = index & (problem.slices - 1), tile = (index >> slice_bits) - batch * tiles;
    const u32 tile_rows = ceil_div<u32>(problem.m, ROWS), group_tiles = group * ceil_div<u32>(problem.n, COLUMNS);
    const u32 groups_above = tile < group_tiles ? 0 : tile / group_tiles;
    const u32 top = groups_above * group, place = tile - groups_above * group_tiles;
    const u32 height = min(group, tile_rows - top);
    const int all_steps = ceil_div<u32>(problem.k, STEP_K), share = (all_steps + problem.slices - 1) >> slice_bits;
    const int first_step = slice * share;
    return {static_cast<int>((top + place % height) * ROWS),
            static_cast<int>(place / height * COLUMNS),
            static_cast<int>(slice),
            first_step,
            max(0, min(share, all_steps - first_step)),
            batch};
}

// Prefetches values[first] to values[first + COUNT - 1], as far as they exist. The first two warps are enough.
template <int COUNT, typename T>
__device__ __forceinline__ void prefetch_range(const T *values, int first, int length) {
    constexpr int SECTOR_VALUES = 32 / sizeof(T);
    static_assert(COUNT <= 2 * WARP_SIZE * SECTOR_VALUES);
    const int offset = threadIdx.x * SECTOR_VALUES;
    if (offset < COUNT && first + offset < length)
        prefetch_l1(values + first + offset);
}

// The sums of mma.sync or wgmma: BLOCKS_M x BLOCKS_N blocks of 16 rows and 8 columns.
template <int BLOCKS_M, int BLOCKS_N, int ROWS_APART = 8> struct TensorFragment {
    static constexpr int ROWS = 2 * BLOCKS_M, RUNS = BLOCKS_N, WIDTH = 2;
    static constexpr int ROW_LANES = 0b11100, BAND_ROWS = 16 * BLOCKS_M;

    int first_row, first_column;
    float sums[BLOCKS_M][4 * BLOCKS_N];

    __device__ __forceinline__ int row(int i) const {
        return first_row + ROWS_APART * i;
    }

    __device__ __forceinline__ int column(int j) const {
        return first_column + 8 * j;
    }

    __device__ __forceinline__ float &at(int i, int j, int w) {
        return sums[i / 2][4 * j + 2 * (i % 2) + w];
    }
};
