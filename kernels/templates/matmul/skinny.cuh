// A product in which one operand has only FEW rows. The other, `wide`, is read once, straight into registers.
//
//   WIDE_IS_A   its rows are those of the result, and not the columns
//   ALONG_K     its neighbours in memory are neighbours in k, and not in the rows
//   WIDTH       neighbours in one load; it divides that size
//   ROWS        in one thread; WIDTH unless ALONG_K
//   K_LANES     threads of the BLOCK that share those rows
//   UNROLL      loads of each row that are in flight
//   PARTIAL     `slices` blocks share the rows, and store their sums for add_slices.cuh
//   ROW_BYTES   between rows of `matrix`, where the wide operand is that, with elements of ELEMENT_BYTES; else 0
//   WIDE_BATCHES, NARROW_BATCHES   as A_BATCHES in gemm/tile.cuh
#pragma once

#include "common/dependent_launch.cuh"
#include "common/prefetch.cuh"
#include "common/warp.cuh"

constexpr int DEPTH = ALONG_K ? WIDTH : 1, ROW_LANES = BLOCK / K_LANES, BLOCK_ROWS = ROW_LANES * ROWS;
// Lanes that add up their sums by shuffles, and the sums that are then left for shared memory.
constexpr int SHUFFLED = !ALONG_K ? 1 : K_LANES < WARP_SIZE ? K_LANES : WARP_SIZE, TERMS = K_LANES / SHUFFLED;

// Left to itself, the compiler saves registers by keeping fewer loads in flight.
constexpr int BLOCKS_PER_SM = ROWS * FEW > 8 || (ALONG_K && ROWS * UNROLL > (WIDTH < 4 ? 16 : 8)) ? 2 : 4;

// Adds Count pieces of k that lie K_LANES pieces apart. Rows beyond the last repeat earlier ones.
template <int Count>
__device__ __forceinline__ void accumulate(const fused::Functors &region, u32 batch, int row, int rows, int first_k,
                                           float (&sums)[ROWS][FEW]) {
    float wide[Count][ALONG_K ? ROWS : 1][WIDTH];
#pragma unroll
    for (int piece = 0; piece < Count; ++piece)
#pragma unroll
        for (int i = 0; i < (ALONG_K ? ROWS : 1); ++i)
            region.wide(batch % WIDE_BATCHES, min(row + i, rows - (ALONG_K ? 1 : WIDTH)),
                        first_k + piece * K_LANES * DEPTH, wide[piece][i]);
#pragma unroll
    for (int piece = 0; piece < Count; ++piece)
#pragma unroll
        for (int j = 0; j < FEW; ++j) {
            float narrow[DEPTH];
            region.narrow(batch % NARROW_BATCHES, j, first_k + piece * K_LANES * DEPTH, narrow);
#pragma unroll
            for (int at = 0; at < DEPTH; ++at)
#pragma unroll
                for (int i = 0; i < ROWS; ++i)
                    sums[i][j] = fmaf(ALONG_K ? wide[piece][i][at] : wide[piece][0][i], narrow[at], sums[i][j]);
        }
}

extern "C" __global__ void __launch_bounds__(BLOCK, BLOCKS_PER_SM)
    skinny(const u8 *matrix, float *partials, int batches, int rows, int k, int slices, int slice_k, FUSED_PARAMETERS) {
    __shared__ float terms[TERMS][FEW][BLOCK_ROWS];
    const fused::Functors region{FUSED_ARGUMENTS};
    const u32 strips = ceil_div(rows, BLOCK_ROWS), layer = blockIdx.x / strips;
    const u32 slice = PARTIAL ? layer % slices : 0, batch = PARTIAL ? layer / slices : layer;
    const int k_lane = ALONG_K ? threadIdx.x % K_LANES : threadIdx.x / ROW_LANES;
    const int own_row = (ALONG_K ? threadIdx.x / K_LANES : threadIdx.x % ROW_LANES) * ROWS;
    const int first_row = blockIdx.x % strips * BLOCK_ROWS, row = first_row + own_row;
    const int end = min(k, static_cast<int>(slice + 1) * slice_k);
    int at = slice * slice_k + k_lane * DEPTH;
    start_next_launch();
#if ROW_BYTES
    // L2 is coherent, so this is safe even if the previous launch still writes the matrix.
#pragma unroll
    for (int i = 0; i < ROWS * UNROLL; ++i) {
        const int own_k = at + i / ROWS * K_LANES * DEPTH;
        if (row + i % ROWS < rows && own_k < end && k_lane % (L2_FETCH_BYTES / (DEPTH * ELEMENT_BYTES)) == 0)
            prefetch_l2(matrix + i64{row + i % ROWS} * ROW_BYTES + i64{own_k} * ELEMENT_BYTES);
    }
#endif
    wait_for_previous_launch();

    float sums[ROWS][FEW] = {};
#pragma unroll 1
    for (; at + (UNROLL - 1) * K_LANES * DEPTH < end; at += UNROLL * K_LANES * DEPTH)
        accumulate<UNROLL>(region, batch, row, rows, at, sums);
#pragma unroll 1
    for (; UNROLL > 1 && at < end; at += K_LANES * DEPTH)
        accumulate<1>(region, batch, row, rows, at, sums);

#pragma unroll
    for (int i = 0; i < ROWS * FEW; ++i) {
        const float sum = warp_sum<SHUFFLED>(sums[i / FEW][i % FEW]);
        if (k_lane % SHUFFLED == 0)
            terms[k_lane / SHUFFLED][i % FEW][own_row + i / FEW] = sum;
    }
    __syncthreads();
    for (int i = threadIdx.x; i < FEW * BLOCK_ROWS; i += BLOCK) {
        const int j = WIDE_IS_A ? i % FEW : i / BLOCK_ROWS, in_block = WIDE_IS_A ? i / FEW : i % BLOCK_ROWS;
        if (first_row + in_block >= rows)
            continue;
        float sum[1] = {};
#pragma unroll
        for (int term = 0; term < TERMS; ++term)
            sum[0] += terms[term][j][in_block];
        const int m = WIDE_IS_A ? first_row + in_block : j, n = WIDE_IS_A ? j : first_row + in_block;
#if PARTIAL
        partials[(i64{slice} * batches + batch) * rows * FEW + i64{m} * (WIDE_IS_A ? FEW : rows) + n] = sum[0];
#else
        region.finish(batch, m, n, sum);
        region.store(batch, m, n, sum);
#endif
    }
}
