// Packs A into fp16 while the Hopper core runs, in the warps that it has to spare. Converting in registers loads twice
// the bytes of A for every tile, so a tile whose rows are packed by the time it starts takes those instead. One whose
// rows are not converts as usual: nothing waits for another block, and the sums are the same either way.
//
//   PACK_AHEAD   float4 loads that each thread keeps in flight, which sets the pace; 0 leaves all of this out
//   TILE_M       rows of A that share a counter
#pragma once

#include "common/convert.cuh"
#include "common/fence.cuh"
#include "common/global_counter.cuh"
#include "common/tma.cuh"
#include "gemm/tile.cuh"

#if PACK_AHEAD
#define PACK_AHEAD_PARAMETERS                                                                                          \
    const __grid_constant__ TensorMap packed_map, const float *matrix, u8 *packed, u32 *counters, int first_row,
#define PACK_AHEAD_ARGUMENTS &packed_map, matrix, packed, counters, first_row
#else
#define PACK_AHEAD_PARAMETERS
#define PACK_AHEAD_ARGUMENTS
#endif

struct PackAhead {
    const TensorMap *map; // of `packed`
    const float *matrix;
    u8 *packed;    // rows of k values, where 8 divides k
    u32 *counters; // rows packed in each row of tiles; the launch before this one clears them
    int first_row; // the rows above are used up by the first wave of tiles, and are never packed

    // If so, this thread may load the tile's rows through `map`.
    __device__ __forceinline__ bool has_packed(const Problem &problem, const Tile &tile) const {
        if (tile.row < first_row || tile.row >= problem.m)
            return false;
        const u32 rows = load_acquire(counters + tile.row / TILE_M);
        fence_async_global();
        return rows == min(TILE_M, problem.m - tile.row);
    }

    // Called by `warps` whole warps of each block, which take a row each from the top down.
    template <int DEPTH = PACK_AHEAD>
    __device__ __forceinline__ void pack(const Problem &problem, int warp, int warps) const {
        const int lane = threadIdx.x % WARP_SIZE, groups = problem.k / 4;
#pragma unroll 1
        for (int row = first_row + warp * gridDim.x + blockIdx.x; row < problem.m; row += warps * gridDim.x) {
            const float4 *from = reinterpret_cast<const float4 *>(matrix) + i64{row} * groups;
            uint2 *to = reinterpret_cast<uint2 *>(packed) + i64{row} * groups;
#pragma unroll 1
            for (int at = lane; at < groups; at += DEPTH * WARP_SIZE) {
                float4 held[DEPTH];
#pragma unroll
                for (int i = 0; i < DEPTH; ++i)
                    held[i] = i * WARP_SIZE < groups - at ? __ldcs(from + at + i * WARP_SIZE) : float4{};
#pragma unroll
                for (int i = 0; i < DEPTH; ++i) {
                    const uint2 pairs = make_uint2(pack_fp16(held[i].x, held[i].y), pack_fp16(held[i].z, held[i].w));
                    if (i * WARP_SIZE < groups - at)
                        (to + at)[i * WARP_SIZE] = pairs;
                }
            }
            fence_async_global();
            __syncwarp();
            if (lane == 0)
                increment_release(counters + row / TILE_M);
        }
    }
};
