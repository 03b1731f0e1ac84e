// How the blocks of a cluster in hopper.cu add up their slices of a tile, and tell each other that a layer is stored.
// Three warps of each block do both, so that the multiplying warps go straight on to the next layer's older channels.
//
// SLICES        blocks that share a tile, each summing every SLICES-th chunk
// CLUSTER       blocks in a cluster: SLICES for each of its tiles
// ALTERNATE     a block's two warpgroups have the same pixels and take chunks in turn
#pragma once

#include "common/fence.cuh"
#include "common/mbarrier.cuh"
#include "common/warp.cuh"
#include "tasks/densenet201/tile.cuh"

constexpr int MULTIPLYING_WARPS = 8;
constexpr int TEAMS = ALTERNATE ? 2 : 1;
static_assert(TEAMS * TILE_WARPS == MULTIPLYING_WARPS && CLUSTER % SLICES == 0);

constexpr int SENDERS = SLICES * TEAMS;
// With one sender the multiplying warps store their own results, and one warp passes on the news.
constexpr bool DIRECT = SENDERS == 1;
constexpr int ADDING_WARPS = DIRECT ? 1 : 3;
static_assert(DIRECT || CLUSTER > 1);

// The links between blocks are slow, so sums travel in the type of the features, and only those that are outputs.
constexpr int PARCEL_PIECES = sizeof(float4) / sizeof(Quad);
constexpr int TILE_PARCELS = TILE_WARPS * WARP_PIECES / PARCEL_PIECES;

union Parcel {
    Quad pieces[PARCEL_PIECES];
    float4 bits;
};

// A slice's sum can overflow fp16 where the whole does not. A warp that finds such a sum sends all of its own divided
// by this.
constexpr float HEADROOM = 64;

// Returns the factor that undoes what it did. The whole warp must call.
__device__ __forceinline__ float fit_to_fp16(float4 (&pieces)[WARP_PIECES]) {
    float largest[WARP_PIECES];
#pragma unroll
    for (int i = 0; i < WARP_PIECES; ++i)
        largest[i] =
            fmaxf(fmaxf(fabsf(pieces[i].x), fabsf(pieces[i].y)), fmaxf(fabsf(pieces[i].z), fabsf(pieces[i].w)));
    bool overflows = false;
#pragma unroll
    for (int i = 0; i < WARP_PIECES; ++i)
        overflows |= largest[i] > LARGEST_FP16;
    if (!__any_sync(ALL_LANES, overflows))
        return 1;
#pragma unroll
    for (int i = 0; i < WARP_PIECES; ++i)
        pieces[i] = each(pieces[i], [](float sum) { return sum / HEADROOM; });
    return HEADROOM;
}

// A lane whose slot in this parcel is never an output. With fp16 features it sends its warp's factor.
__device__ __forceinline__ u32 spare_lane(u32 parcel) {
    return parcel * PARCEL_PIECES / GROWTH_CHUNKS * 8 % PITCH == 0 ? 0 : WARP_SIZE - 1;
}

// The spare lane always sends, so that the end of a layer vouches for every warp.
__device__ __forceinline__ bool travels(const Maps &maps, const Tile &tile, u32 parcel, u32 lane) {
    return lane == spare_lane(parcel) || tile.holds(maps, parcel * PARCEL_PIECES, lane);
}

// Parcel i of a tile belongs to slice i % SLICES. The phases of both barriers are the layers of the launch.
// A block ends only after all that is sent to it has come, so no closing barrier is needed.
struct Exchange {
    float4 inbox[SENDERS][DIRECT ? 1 : ceil_div(TILE_PARCELS, SLICES)][WARP_SIZE];
    Mbarrier received; // the inbox is full; or, if DIRECT, this block has stored its results
    Mbarrier stored;   // the whole cluster has stored the layer, and so has emptied its inboxes

    __device__ __forceinline__ void init() {
        received.init(DIRECT ? MULTIPLYING_WARPS : 1);
        stored.init(CLUSTER * ADDING_WARPS);
    }

    __device__ __forceinline__ void send(float4 (&pieces)[WARP_PIECES], const Maps &maps, const Tile &tile, int layer,
                                         u32 team, u32 warp, u32 lane) {
        const u32 rank = blockIdx.x % CLUSTER, slice = rank % SLICES;
        const float factor = HALF_FEATURES ? fit_to_fp16(pieces) : 1;
        if (layer > 0)
            stored.wait((layer - 1) % 2);
#pragma unroll
        for (int first = 0; first < WARP_PIECES; first += PARCEL_PIECES) {
            Parcel parcel;
#pragma unroll
            for (int i = 0; i < PARCEL_PIECES; ++i)
                parcel.pieces[i] = narrow(pieces[first + i]);
            const u32 index = (warp * WARP_PIECES + first) / PARCEL_PIECES, owner = rank - slice + index % SLICES;
            if (HALF_FEATURES && lane == spare_lane(index))
                parcel.bits.x = factor;
            if (travels(maps, tile, index, lane))
                cluster_store_async(cluster_address(&inbox[slice * TEAMS + team][index / SLICES][lane], owner),
                                    parcel.bits, cluster_address(&received, owner));
        }
    }

    // What this block receives in each layer. The whole warp must call.
    static __device__ __forceinline__ u32 expected_bytes(const Maps &maps, const Tile &tile, u32 lane) {
        float parcels = 0;
#pragma unroll 1
        for (u32 index = blockIdx.x % SLICES; index < TILE_PARCELS; index += SLICES)
            parcels += travels(maps, tile, index, lane);
        return u32(warp_sum(parcels)) * SENDERS * sizeof(Parcel);
    }

    // `warp` counts among the adding warps.
    __device__ __forceinline__ void add_up(Quad *to, const Maps &maps, const Tile &tile, u32 warp, u32 lane) const {
        const u32 slice = blockIdx.x % SLICES;
#pragma unroll(SENDERS > 4 ? 1 : 2)
        for (u32 owned = warp; owned * SLICES + slice < TILE_PARCELS; owned += ADDING_WARPS) {
            float4 sums[PARCEL_PIECES] = {};
#pragma unroll
            for (int sender = 0; sender < SENDERS; ++sender) {
                Parcel parcel;
                parcel.bits = inbox[sender][owned][lane];
                const float factor = HALF_FEATURES ? inbox[sender][owned][spare_lane(owned * SLICES + slice)].x : 1;
#pragma unroll
                for (int i = 0; i < PARCEL_PIECES; ++i)
                    add_to(sums[i], each(widen(parcel.pieces[i]), [&](float sum) { return sum * factor; }));
            }
#pragma unroll
            for (int i = 0; i < PARCEL_PIECES; ++i)
                tile.place(maps, (owned * SLICES + slice) * PARCEL_PIECES + i, lane,
                           [&](i64 index) { to[index] = narrow(sums[i]); });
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
        stored.wait_acquiring_cluster(layer % 2);
        fence_async_global();
    }
};
