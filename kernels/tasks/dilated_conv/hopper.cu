// y = x + conv1d(ReLU(BN(x))) + bias on Hopper's tensor cores, from the weights that pack.cu wrote.
//
// Blocks are persistent. One thread loads a ring of stages with TMA; two warpgroups each multiply 64 positions by
// TILE_CHANNELS channels, with the activations in registers. The blocks of a cluster take neighbouring tiles of
// positions and share each read of the weights.
//
// STAGE_COUNT     chunks in the ring
// CLUSTER         blocks in a cluster
// READ_AHEAD      a warpgroup prepares the next chunk's activations while its products run
// TAKE_TURNS      the warpgroups start their products in strict alternation
// STREAM_STORES   marks the output as the first to leave the cache
// PREFETCH        how many chunks ahead of its load `x` is asked into L2; 0 for not at all
// UNROLL          chunks whose residuals are added together; divides the number of chunks
#include "common/bulk_multicast.cuh"
#include "common/dependent_launch.cuh"
#include "common/tma_prefetch.cuh"
#include "common/warp.cuh"
#include "common/wgmma.cuh"
#include "tasks/dilated_conv/exact.cuh"
#include "tasks/dilated_conv/staging.cuh"

constexpr int CONSUMER_WARPS = 8;
constexpr int THREADS = CONSUMER_WARPS * WARP_SIZE + WARPGROUP_SIZE;
// Together, the 3 * 168 registers that a block of three warpgroups starts with.
constexpr int PRODUCER_REGISTERS = 40, CONSUMER_REGISTERS = 232;
// The tensor cores truncate their sums, so split operands start afresh in each chunk, which also lets each have
// its own scale. That takes a second set of registers, which has room for this many channels at a time.
constexpr int BATCH_CHANNELS = SPLIT && TILE_CHANNELS > 128 ? 128 : TILE_CHANNELS;
// A stage is released by each consumer thread of its block, and by each consumer warp of the other block. The thread
// that drains the staging keeps its pace by following the ring too.
constexpr int RELEASES = CONSUMER_WARPS * (WARP_SIZE + CLUSTER - 1) + (STAGED_CHUNKS > 0) * CLUSTER;
static_assert(CLUSTER <= 2);

struct Shared {
    Window windows[STAGE_COUNT];
    PackedChunk chunks[STAGE_COUNT];
    Mbarrier full[STAGE_COUNT];  // the window and all blocks' shares of the chunk have landed
    Mbarrier empty[STAGE_COUNT]; // every reader in the cluster has finished with the stage
};
static_assert(STAGING_BYTES + sizeof(Shared) == SHARED_BYTES && sizeof(Window) % 1024 == 0);
static_assert(ALIGNED, "TMA copies start and end on 16 bytes");

__device__ __forceinline__ Tile tile_of(const Sizes &sizes, u32 job) {
    return Tile(sizes, job / sizes.channel_tiles() * CLUSTER + blockIdx.x % CLUSTER);
}

// Calls `visit(tile, channel_tile)` for this block's share of the work. All blocks of a cluster make as many calls.
template <typename Visit> __device__ __forceinline__ void for_each_tile(const Sizes &sizes, u32 jobs, Visit visit) {
    const u32 channel_tiles = sizes.channel_tiles();
    for (u32 job = blockIdx.x / CLUSTER; job < jobs; job += gridDim.x / CLUSTER)
        visit(tile_of(sizes, job), job % channel_tiles);
}

// The other block of a cluster writes half of the weights into this one's stage.
__device__ __forceinline__ void release_at_partner(Mbarrier &empty) {
    empty.arrive_at(blockIdx.x % CLUSTER ^ 1);
}

// Walks through the block's chunks in the order of the loads. A window's outer segments are left to the tiles that
// own them.
struct Prefetcher {
    u32 job;
    Tile tile;
    int chunk = 0;

    __device__ __forceinline__ Prefetcher(const Sizes &sizes) : job(blockIdx.x / CLUSTER), tile(tile_of(sizes, job)) {
    }

    __device__ __forceinline__ void request_next(const TensorMap &x, const Sizes &sizes) {
        if (tile.width == 0)
            return;
#pragma unroll
        for (int segment = 1; segment <= TILE_SEGMENTS; ++segment)
            tma_prefetch(x, tile.window_start(sizes, segment), chunk * CHUNK, tile.sample);
        if (++chunk == sizes.chunks()) {
            chunk = 0;
            job += gridDim.x / CLUSTER;
            tile = tile_of(sizes, job);
        }
    }
};

__device__ __forceinline__ void produce(Shared &shared, const TensorMap &x, const PackedChunk *packed,
                                        const Sizes &sizes, u32 jobs) {
    constexpr u32 SHARE_BYTES = sizeof(PackedChunk) / CLUSTER;
    static_assert(SHARE_BYTES % 16 == 0);
    const u32 share = blockIdx.x % CLUSTER * SHARE_BYTES;
    RingPosition<STAGE_COUNT> ring;
    tma_prefetch_map(x);
    Prefetcher prefetcher(sizes);
#pragma unroll 1
    for (int i = 0; i < PREFETCH; ++i)
        prefetcher.request_next(x, sizes);
    wait_for_previous_launch();
    for_each_tile(sizes, jobs, [&](const Tile &tile, int channel_tile) {
#pragma unroll 1
        for (int chunk = 0; chunk < sizes.chunks(); ++chunk, ring.advance()) {
            Mbarrier &full = shared.full[ring.stage];
            shared.empty[ring.stage].wait(ring.parity ^ 1);
            full.arrive_expecting(sizeof(Window) + sizeof(PackedChunk));
#pragma unroll
            for (int segment = 0; segment < WINDOW_SEGMENTS; ++segment)
                tma_load(shared.windows[ring.stage][segment], x, full, tile.window_start(sizes, segment), chunk * CHUNK,
                         tile.sample);
            char *to = reinterpret_cast<char *>(&shared.chunks[ring.stage]) + share;
            const char *from = reinterpret_cast<const char *>(packed + channel_tile * sizes.chunks() + chunk) + share;
            if constexpr (CLUSTER == 1)
                bulk_load(to, from, SHARE_BYTES, full);
            else
                bulk_multicast(to, from, SHARE_BYTES, full, (1 << CLUSTER) - 1);
            if (PREFETCH)
                prefetcher.request_next(x, sizes);
        }
    });
}

// Stores one staged chunk of the previous tile as each of a tile's last chunks lands, so that loads never queue behind
// many stores. The chunks before those leave time for the channels that the consumers stored themselves.
__device__ __forceinline__ void store_staged(Shared &shared, Staging &staging, const TensorMap &y, const Sizes &sizes,
                                             u32 jobs) {
    RingPosition<STAGE_COUNT> ring;
    Tile previous = tile_of(sizes, 0);
    int previous_channel_tile = 0;
    u32 tiles = 0;
    const auto drain = [&](int chunk) {
        staging.drain(y, sizes, previous, previous_channel_tile, chunk, (tiles - 1) % 2);
    };
    tma_prefetch_map(y);
    for_each_tile(sizes, jobs, [&](const Tile &tile, int channel_tile) {
#pragma unroll 1
        for (int chunk = STAGED_CHUNKS - sizes.chunks(); chunk < STAGED_CHUNKS; ++chunk, ring.advance()) {
            shared.full[ring.stage].wait(ring.parity);
            shared.empty[ring.stage].arrive();
            if constexpr (CLUSTER > 1)
                release_at_partner(shared.empty[ring.stage]);
            if (tiles > 0 && chunk >= 0)
                drain(chunk);
        }
        previous = tile, previous_channel_tile = channel_tile, ++tiles;
    });
#pragma unroll 1
    for (int chunk = 0; chunk < STAGED_CHUNKS; ++chunk)
        drain(chunk);
}

// Left alone, the two warpgroups' products interleave and end together, and the tensor cores idle while both prepare
// the next. Taking turns, one prepares while the other multiplies.
struct Turns {
    int warpgroup;

    __device__ __forceinline__ void await() const {
        if (TAKE_TURNS)
            named_barrier_sync(1 + warpgroup, 2 * WARPGROUP_SIZE);
    }

    __device__ __forceinline__ void pass() const {
        if (TAKE_TURNS)
            named_barrier_arrive(2 - warpgroup, 2 * WARPGROUP_SIZE);
    }
};

// Starts one chunk's products for BATCH_CHANNELS channels, the smallest terms first.
__device__ __forceinline__ void start_products(float (&sums)[BATCH_CHANNELS / 2], Activations &activations,
                                               const PackedChunk &chunk, int batch, Turns turns) {
    const u64 weights = wgmma_descriptor<16>(chunk.weights[0][0][batch * BATCH_CHANNELS / 8], sizeof(WeightGroup),
                                             sizeof(WeightGroup) / 2);
#pragma unroll
    for (int i = 0; i < TAPS * PARTS; ++i)
        wgmma_pin(activations.words[i / PARTS][i % PARTS]);
    turns.await();
    wgmma_fence();
#pragma unroll
    for (int term = TERMS - 1; term >= 0; --term)
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap)
            wgmma<TYPE>(sums, activations.words[tap][term % 2],
                        weights + wgmma_offset((tap * PARTS + term / 2) * sizeof(chunk.weights[0][0])),
                        !SPLIT || term != TERMS - 1 || tap != 0);
    wgmma_commit();
    turns.pass();
}

// Adds one chunk to `sums`, and calls `meanwhile` when the last of its products have started.
template <int COUNT, typename Meanwhile>
__device__ __forceinline__ void multiply(float (&sums)[COUNT], float (&partial)[BATCH_CHANNELS / 2],
                                         Activations &activations, const PackedChunk &chunk, Turns turns,
                                         Meanwhile meanwhile) {
    if constexpr (SPLIT) {
        constexpr int BATCHES = TILE_CHANNELS / BATCH_CHANNELS;
#pragma unroll
        for (int batch = 0; batch < BATCHES; ++batch) {
            start_products(partial, activations, chunk, batch, turns);
            if (batch == BATCHES - 1)
                meanwhile();
            wgmma_wait<0>();
            wgmma_pin(partial);
#pragma unroll
            for (int i = 0; i < BATCH_CHANNELS / 2; ++i)
                sums[batch * BATCH_CHANNELS / 2 + i] += partial[i] * activations.units[i / 2 % 2];
            wgmma_pin(sums);
        }
    } else {
        wgmma_pin(sums);
        start_products(sums, activations, chunk, 0, turns);
        meanwhile();
        wgmma_wait<0>();
        wgmma_pin(sums);
    }
}

__device__ __forceinline__ void consume(Shared &shared, Staging &staging, const Originals &originals, float *y,
                                        const Sizes &sizes, u32 jobs, int warp) {
    const int lane = threadIdx.x % WARP_SIZE;
    RingPosition<STAGE_COUNT> ring;
    float partial[BATCH_CHANNELS / 2] = {};
    u32 tiles = 0;
    const Turns turns{warp / 4};
    if (turns.warpgroup == 1)
        turns.pass();
    for_each_tile(sizes, jobs, [&](const Tile &tile, int channel_tile) {
        const RowPair rows(sizes, tile, 16 * warp, lane);
        const auto read = [&](Activations &activations) {
            shared.full[ring.stage].wait(ring.parity);
            activations = rows.read(sizes, shared.windows[ring.stage], shared.chunks[ring.stage]);
        };
        float sums[TILE_CHANNELS / 2] = {}, largest_unit = 0;
        Activations next;
        if (READ_AHEAD)
            read(next);
#pragma unroll 1
        for (int group = 0; group < sizes.chunks() / UNROLL; ++group) {
            float2 residual[UNROLL * LANE_CHANNELS];
#pragma unroll
            for (int member = 0; member < UNROLL; ++member) {
                if (!READ_AHEAD)
                    read(next);
                // Padding here also gives the running products registers of their own. The assembler would merge a
                // plain copy with `next`, and the read ahead would overwrite operands in use.
                Activations current = rows.padded(next);
                largest_unit = fmaxf(largest_unit, current.larger_unit());
                const u32 stage = ring.stage;
                ring.advance();
#pragma unroll
                for (int i = 0; i < LANE_CHANNELS; ++i)
                    residual[member * LANE_CHANNELS + i] = current.residual[i];
                if (member == UNROLL - 1)
                    add_to_group(sums, group - channel_tile * (TILE_CHANNELS / CHUNK / UNROLL), residual);
                multiply(sums, partial, current, shared.chunks[stage], turns, [&] {
                    if (READ_AHEAD && (member < UNROLL - 1 || group + 1 < sizes.chunks() / UNROLL))
                        read(next);
                });
                shared.empty[stage].arrive();
                if constexpr (CLUSTER > 1) {
                    __syncwarp();
                    if (lane == 0)
                        release_at_partner(shared.empty[stage]);
                }
            }
        }
        if constexpr (SPLIT || SCALED)
            ensure_accuracy(sums, largest_unit, originals, sizes, tile, rows, channel_tile * TILE_CHANNELS);
        if constexpr (STAGED_CHUNKS > 0)
            staging.fill(rows, sums, tiles++ % 2);
        rows.store<STREAM_STORES, STAGED_CHUNKS>(y, sizes, tile, channel_tile * TILE_CHANNELS, sums);
    });
    if (turns.warpgroup == 0)
        turns.await();
}

// A job is CLUSTER neighbouring tiles of positions and one tile of channels.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    hopper(const float *x, const float *weight, const PackedChunk *packed, float *y, int samples, int channels,
           int length, int dilation, int jobs, const __grid_constant__ TensorMap x_map,
           const __grid_constant__ TensorMap y_map) {
    extern __shared__ __align__(1024) char shared_bytes[];
    Staging &staging = *reinterpret_cast<Staging *>(shared_bytes);
    Shared &shared = *reinterpret_cast<Shared *>(shared_bytes + STAGING_BYTES);
    const Sizes sizes{samples, channels, length, dilation};
    const int warp = warp_index();

    if (threadIdx.x < STAGE_COUNT) {
        shared.full[threadIdx.x].init(1);
        shared.empty[threadIdx.x].init(RELEASES);
        if (STAGED_CHUNKS > 0 && threadIdx.x == 0) {
            staging.filled.init(CONSUMER_WARPS * WARP_SIZE);
            staging.drained.init(1);
        }
        mbarrier_publish();
    }
    if constexpr (CLUSTER > 1)
        cluster_sync();
    else
        __syncthreads();

    if (warp >= CONSUMER_WARPS) {
        warpgroup_shrink_registers<PRODUCER_REGISTERS>();
        if (warp == CONSUMER_WARPS && elect_one())
            produce(shared, x_map, packed, sizes, jobs);
        if (STAGED_CHUNKS > 0 && warp == CONSUMER_WARPS + 1 && elect_one())
            store_staged(shared, staging, y_map, sizes, jobs);
        __syncwarp();
    } else {
        warpgroup_grow_registers<CONSUMER_REGISTERS>();
        consume(shared, staging, {x, weight, packed}, y, sizes, jobs, warp);
    }
    // No block may end while another can still arrive at its barriers.
    if constexpr (CLUSTER > 1) {
        cluster_arrive_relaxed();
        cluster_wait();
    }
}
