// Dense layers, conv3x3(ReLU(BN(features))), on Hopper's tensor cores.
//
// One thread loads a ring of stages with TMA, and two warpgroups multiply them with the pixels in registers. Images do
// not depend on one another, so a cluster that holds a whole image runs many layers in one launch. Only a layer's last
// two chunks come from the layer before: the work on the others hides the wait for them, within a launch or between
// two.
//
// STAGES       chunks in the ring
// TAKE_TURNS   the warpgroups start their products in strict alternation
#include "common/dependent_launch.cuh"
#include "common/tma.cuh"
#include "common/warp.cuh"
#include "common/wgmma.cuh"
#include "tasks/densenet201/exchange.cuh"

constexpr int THREADS = MULTIPLYING_WARPS * WARP_SIZE + WARPGROUP_SIZE;
// Together, the 3 * 168 registers that a block of three warpgroups starts with.
constexpr int HELPER_REGISTERS = 56, MULTIPLIER_REGISTERS = 224;
static_assert(STAGES % TEAMS == 0, "a stage always goes to the same team, which so sees every phase of its barrier");

struct Shared {
    Stage stages[STAGES];
    Exchange exchange;
    Mbarrier full[STAGES];  // the window and the weights have landed
    Mbarrier empty[STAGES]; // every thread of the team has finished with the stage
};
static_assert(sizeof(Shared) == SHARED_BYTES);

// This block's share of the launch. It has at least one tile, and one chunk of each; unless DIRECT, exactly one tile.
struct Share {
    Maps maps;
    int given_chunks, first_chunks, layers;
    u32 first_tile, tile_step, end_tile;

    __device__ __forceinline__ int chunks(int layer) const {
        return first_chunks + layer * GROWTH_CHUNKS;
    }

    // Those of a layer's chunks that this block sums.
    __device__ __forceinline__ u32 steps(int layer) const {
        return ceil_div<u32>(chunks(layer) - blockIdx.x % SLICES, SLICES);
    }

    template <typename Visit> __device__ __forceinline__ void for_each_tile(Visit visit) const {
        u32 index = first_tile;
#pragma unroll 1
        do
            visit(Tile(maps, index));
        while (DIRECT && (index += tile_step) < end_tile);
    }

    __device__ __forceinline__ Quad *output(Quad *grown, int layer) const {
        return grown + (chunks(layer) - given_chunks) * maps.chunk_quads();
    }
};

__device__ __forceinline__ void load(Shared &shared, const TensorMap &given, const TensorMap &grown,
                                     const PackedChunk *packed, const Share &share, bool follows_layer) {
    const auto await_input = [&](int layer) {
        if (layer > 0) {
            shared.exchange.await(layer - 1);
        } else {
            // In this order, a launch starts only after all but the one before it have ended.
            wait_for_previous_launch();
            start_next_launch();
        }
    };
    RingPosition<STAGES> ring;
    tma_prefetch_map(given);
    tma_prefetch_map(grown);
    if (!follows_layer)
        await_input(0);
#pragma unroll 1
    for (int layer = 0; layer < share.layers; packed += share.chunks(layer++)) {
        // A slice without new channels waits too, before its last chunk, so that it never falls two phases behind.
        const int chunks = share.chunks(layer), first_late = chunks - max(GROWTH_CHUNKS, SLICES);
        bool complete = layer == 0 && !follows_layer;
        share.for_each_tile([&](const Tile &tile) {
#pragma unroll 1
            for (int chunk = blockIdx.x % SLICES; chunk < chunks; chunk += SLICES, ring.advance()) {
                Stage &stage = shared.stages[ring.stage];
                Mbarrier &full = shared.full[ring.stage];
                shared.empty[ring.stage].wait(ring.parity ^ 1);
                full.arrive_expecting(sizeof(Stage));
                bulk_load(&stage.packed, packed + chunk, sizeof(PackedChunk), full);
                if (!complete && chunk >= first_late) {
                    await_input(layer);
                    complete = true;
                }
                const int x = tile.column * CHUNK, y = tile.row - 1, images = share.maps.images;
                if (chunk < share.given_chunks)
                    tma_load(stage.window, given, full, x, y, chunk * images + tile.image);
                else
                    tma_load(stage.window, grown, full, x, y, (chunk - share.given_chunks) * images + tile.image);
            }
        });
    }
}

// Left alone, the two warpgroups' products interleave and end together, and the tensor cores idle while both prepare
// the next. Each waits at a barrier of its own, which the other opens.
__device__ __forceinline__ void await_turn(int warpgroup) {
    if (TAKE_TURNS)
        named_barrier_sync(1 + warpgroup, 2 * WARPGROUP_SIZE);
}

__device__ __forceinline__ void pass_turn(int warpgroup) {
    if (TAKE_TURNS)
        named_barrier_arrive(2 - warpgroup, 2 * WARPGROUP_SIZE);
}

// Adds one chunk to `sums`, or with TAKES_OVER replaces them. No product is in flight while operands are prepared.
__device__ __forceinline__ void multiply_chunk(Sums &sums, const Reader &reader, const Stage &stage, int warpgroup) {
    u32 operands[OPERANDS][PRODUCTS][4];
    reader.read(operands, stage);
    const u64 weights = wgmma_descriptor<16>(stage.packed.groups, sizeof(WeightGroup), sizeof(WeightGroup) / 2);
#pragma unroll
    for (int i = 0; i < OPERANDS * PRODUCTS; ++i)
        wgmma_pin(operands[i / PRODUCTS][i % PRODUCTS]);
#pragma unroll
    for (int run = 0; run < WARP_RUNS; ++run)
        wgmma_pin(sums[run]);
    await_turn(warpgroup);
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < Product<TAPS>::COUNT; ++i) {
        const Product<TAPS> product(i);
        const u64 b =
            weights + wgmma_offset((product.row * PRODUCTS + product.weights) * sizeof(stage.packed.groups[0][0]));
        const bool accumulate = i > 0 || !TAKES_OVER;
#pragma unroll
        for (int run = 0; run < WARP_RUNS; ++run) {
            const u32(&a)[4] = operands[run * RUN_ROWS + product.row][product.pixels];
            if (product.corrects)
                wgmma<CORRECTION_TYPE>(sums[run], a, b, accumulate);
            else
                wgmma<MAIN_TYPE>(sums[run], a, b, accumulate);
        }
    }
    wgmma_commit();
    pass_turn(warpgroup);
    wgmma_wait<0>();
#pragma unroll
    for (int run = 0; run < WARP_RUNS; ++run)
        wgmma_pin(sums[run]);
}

__device__ __forceinline__ void multiply_layers(Shared &shared, Quad *grown, const Share &share, u32 block_warp) {
    const u32 lane = threadIdx.x % WARP_SIZE, warpgroup = block_warp / 4;
    const u32 team = block_warp / TILE_WARPS % TEAMS, warp = block_warp % TILE_WARPS;
    RingPosition<STAGES / TEAMS> ring;
    // With two teams, 1 if the loader's next chunk is this team's.
    u32 goes_first = TEAMS - 1 - team;
    if (warpgroup == 1)
        pass_turn(warpgroup);
#pragma unroll 1
    for (int layer = 0; layer < share.layers; ++layer) {
        share.for_each_tile([&](const Tile &tile) {
            const Reader reader(share.maps, tile, warp, lane);
            float4 pieces[WARP_PIECES] = {};
            int left = (share.steps(layer) + goes_first) / TEAMS;
            goes_first = (goes_first + share.steps(layer)) % TEAMS;
            __builtin_assume(ALTERNATE || left > 0);
            Sums sums = {};
#pragma unroll 1
            for (; left > 0; --left) {
                const u32 stage = ring.stage * TEAMS + team;
                shared.full[stage].wait(ring.parity);
                multiply_chunk(sums, reader, shared.stages[stage], warpgroup);
                shared.empty[stage].arrive();
                ring.advance();
                if constexpr (TAKES_OVER)
                    add_taps(pieces, sums, lane);
            }
            if constexpr (!TAKES_OVER)
                add_taps(pieces, sums, lane);
            if constexpr (DIRECT) {
#pragma unroll
                for (int i = 0; i < WARP_PIECES; ++i)
                    tile.place(share.maps, warp * WARP_PIECES + i, lane,
                               [&](i64 at) { share.output(grown, layer)[at] = narrow(pieces[i]); });
            } else {
                shared.exchange.send(pieces, share.maps, tile, layer, team, warp, lane);
            }
        });
        __syncwarp();
        if (DIRECT && lane == 0 && layer + 1 < share.layers)
            shared.exchange.received.arrive();
    }
    // The last turn that was passed must be taken.
    if (ALTERNATE ? goes_first : warpgroup == 0)
        await_turn(warpgroup);
}

__device__ __forceinline__ void finish_layers(Exchange &exchange, Quad *grown, const Share &share, int warp) {
    const int lane = threadIdx.x % WARP_SIZE;
    const Tile tile(share.maps, share.first_tile);
    const u32 bytes = DIRECT ? 0 : Exchange::expected_bytes(share.maps, tile, lane);
#pragma unroll 1
    for (int layer = 0; layer < share.layers; ++layer) {
        if constexpr (!DIRECT) {
            if (warp == 0 && lane == 0)
                exchange.received.arrive_expecting(bytes);
            exchange.received.wait(layer % 2);
            exchange.add_up(share.output(grown, layer), share.maps, tile, warp, lane);
        }
        if (layer + 1 == share.layers)
            break;
        if constexpr (DIRECT)
            exchange.received.wait(layer % 2);
        exchange.announce(lane);
    }
}

// The first layer reads `first_chunks` chunks: `given_chunks` from `given` and the rest from `grown`, to which every
// layer appends. With `by_image` the grid has a cluster for each image; without, `layers` is 1. `follows_layer` says
// that the previous launch is this kernel's, for the layer before, so that all but its output is ready.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    hopper(const __grid_constant__ TensorMap given_map, const __grid_constant__ TensorMap grown_map, Quad *grown,
           const PackedChunk *packed, int images, int size, int given_chunks, int first_chunks, int layers,
           bool by_image, bool follows_layer) {
    extern __shared__ __align__(1024) char shared_bytes[];
    Shared &shared = *reinterpret_cast<Shared *>(shared_bytes);
    const int warp = warp_index();
    Share share{{images, size}, given_chunks, first_chunks, layers};
    const u32 tiles = image_tiles(share.maps), image = blockIdx.x / CLUSTER;
    share.first_tile = by_image ? image * tiles + blockIdx.x % CLUSTER / SLICES : blockIdx.x / SLICES;
    share.tile_step = (by_image ? CLUSTER : gridDim.x) / SLICES;
    share.end_tile = (by_image ? image + 1 : images) * tiles;

    if (threadIdx.x < STAGES) {
        shared.full[threadIdx.x].init(1);
        shared.empty[threadIdx.x].init(TILE_WARPS * WARP_SIZE);
        if (threadIdx.x == 0)
            shared.exchange.init();
        mbarrier_publish();
    }
    if constexpr (CLUSTER > 1)
        cluster_sync();
    else
        __syncthreads();

    if (warp >= MULTIPLYING_WARPS) {
        warpgroup_shrink_registers<HELPER_REGISTERS>();
        if (warp == MULTIPLYING_WARPS) {
            if (elect_one())
                load(shared, given_map, grown_map, packed, share, follows_layer);
        } else if (warp <= MULTIPLYING_WARPS + ADDING_WARPS) {
            finish_layers(shared.exchange, grown, share, warp - MULTIPLYING_WARPS - 1);
        }
    } else {
        warpgroup_grow_registers<MULTIPLIER_REGISTERS>();
        multiply_layers(shared, grown, share, warp);
    }
}
