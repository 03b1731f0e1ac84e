// Holds part of a finished tile in shared memory, from where TMA stores it while the next tile is multiplied.
// Otherwise all blocks store whole tiles at about the same time, and their tensor cores wait for the cache.
//
// STAGED_CHUNKS   how many chunks of a tile's channels go this way, from the first on; 0 for none
#pragma once

#include "tasks/dilated_conv/tile.cuh"

// Used once for each tile; `parity` is that of the number of tiles before it.
struct alignas(1024) Staging {
    float chunks[STAGED_CHUNKS ? STAGED_CHUNKS : 1][TILE_SEGMENTS][CHUNK][SEGMENT]; // swizzled like a window
    Mbarrier filled;  // every consumer thread has written its sums
    Mbarrier drained; // TMA has read them all

    template <int COUNT> __device__ __forceinline__ void fill(const RowPair &rows, float (&sums)[COUNT], u32 parity) {
        drained.wait(parity ^ 1);
#pragma unroll
        for (int i = 0; i < STAGED_CHUNKS * LANE_CHANNELS; ++i) {
            char *eight_rows = reinterpret_cast<char *>(chunks[i / LANE_CHANNELS][0][i % LANE_CHANNELS / 2 * 8]);
            const u32 offset = window_offset(rows.place / SEGMENT, lane_channel(rows.t, i % 2), rows.place % SEGMENT);
            *reinterpret_cast<float2 *>(eight_rows + offset) = channel_pair(sums, i);
        }
        fence_async_proxy();
        filled.arrive();
    }

    // One thread calls this for each staged chunk in rising order. TMA drops what lies outside `y`. The columns past
    // a narrow strip hold the same values as the tile that owns them writes.
    __device__ __forceinline__ void drain(const TensorMap &y, const Sizes &sizes, const Tile &tile, int channel_tile,
                                          int chunk, u32 parity) {
        if (chunk == 0)
            filled.wait(parity);
#pragma unroll
        for (int segment = 0; segment < TILE_SEGMENTS; ++segment)
            tma_store(y, chunks[chunk][segment], tile.window_start(sizes, segment + 1),
                      channel_tile * TILE_CHANNELS + chunk * CHUNK, tile.sample);
        tma_store_commit();
        if (chunk == STAGED_CHUNKS - 1) {
            tma_store_wait<0>();
            drained.arrive();
        }
    }
};

constexpr u32 STAGING_BYTES = STAGED_CHUNKS ? sizeof(Staging) : 0;
