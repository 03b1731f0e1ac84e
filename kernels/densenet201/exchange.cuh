// How the blocks of a cluster in hopper.cu add up their slices of a tile, and tell each other that a layer is stored.
// Three warps of each block do both, so that the multiplying warps go straight on to the next layer's older channels.
//
// SLICES        blocks that share a tile, each summing every SLICES-th chunk
// CLUSTER       blocks in a cluster: SLICES for each of its tiles
// ALTERNATE     a block's two warpgroups have the same pixels and take chunks in turn
#pragma once

#include "common/mbarrier.cuh"
#include "densenet201/tile.cuh"

constexpr int MULTIPLYING_WARPS = 8;
constexpr int TEAMS = ALTERNATE ? 2 : 1;
static_assert(TEAMS * TILE_WARPS == MULTIPLYING_WARPS && CLUSTER % SLICES == 0);

constexpr int SENDERS = SLICES * TEAMS;
// With one sender the multiplying warps store their own results, and one warp passes on the news.
constexpr bool DIRECT = SENDERS == 1;
constexpr int ADDING_WARPS = DIRECT ? 1 : 3;
constexpr int TILE_PIECES = TILE_WARPS * WARP_PIECES;
static_assert(DIRECT || CLUSTER > 1);

// Piece i of a tile belongs to slice i % SLICES. The phases of both barriers are the layers of the launch.
// A block ends only after all that is sent to it has come, so no closing barrier is needed.
struct Exchange {
    float4 inbox[SENDERS][DIRECT ? 1 : ceil_div(TILE_PIECES, SLICES)][WARP_SIZE];
    Mbarrier received; // the inbox is full; or, if DIRECT, this block has stored its results
    Mbarrier stored;   // the whole cluster has stored the layer, and so has emptied its inboxes

    __device__ __forceinline__ void init() {
        received.init(DIRECT ? MULTIPLYING_WARPS : 1);
        stored.init(CLUSTER * ADDING_WARPS);
    }

    __device__ __forceinline__ void send(const float4 (&pieces)[WARP_PIECES], int layer, u32 team, u32 warp, u32 lane) {
        const u32 rank = blockIdx.x % CLUSTER, slice = rank % SLICES;
        if (layer > 0)
            stored.wait((layer - 1) % 2);
#pragma unroll
        for (int i = 0; i < WARP_PIECES; ++i) {
            const u32 piece = warp * WARP_PIECES + i, owner = rank - slice + piece % SLICES;
            cluster_store_async(cluster_address(&inbox[slice * TEAMS + team][piece / SLICES][lane], owner), pieces[i],
                                cluster_address(&received, owner));
        }
    }

    // `warp` counts among the adding warps.
    __device__ __forceinline__ void add_up(Quad *to, const Maps &maps, const Tile &tile, int layer, u32 warp,
                                           u32 lane) {
        const u32 slice = blockIdx.x % SLICES, owned = ceil_div<u32>(TILE_PIECES - slice, SLICES);
        if (warp == 0 && lane == 0)
            received.arrive_expecting(SENDERS * owned * sizeof(inbox[0][0]));
        received.wait(layer % 2);
#pragma unroll(SENDERS > 4 ? 1 : 2)
        for (u32 i = warp; i < owned; i += ADDING_WARPS) {
            float4 sum = inbox[0][i][lane];
#pragma unroll
            for (int sender = 1; sender < SENDERS; ++sender)
                add_to(sum, inbox[sender][i][lane]);
            tile.place(maps, i * SLICES + slice, lane, [&](i64 index) { to[index] = narrow(sum); });
        }
    }

    // Every adding warp calls this after each layer but the last.
    __device__ __forceinline__ void announce(u32 lane) {
        __syncwarp();
        fence_gpu();
        if (CLUSTER == 1 && lane == 0)
            stored.arrive();
        if (CLUSTER > 1 && lane < CLUSTER)
            stored.arrive_at(lane);
    }

    // Returns when TMA may read what `layer` made.
    __device__ __forceinline__ void await(int layer) {
        wait_for_cluster_arrivals(&stored, layer % 2);
        fence_global_for_tma();
    }
};
