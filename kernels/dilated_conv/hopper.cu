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
#include "common/bulk_multicast.cuh"
#include "common/dependent_launch.cuh"
#include "common/warp.cuh"
#include "common/wgmma.cuh"
#include "dilated_conv/tile.cuh"

constexpr int CONSUMER_WARPS = 8;
constexpr int THREADS = CONSUMER_WARPS * WARP_SIZE + WARPGROUP_SIZE;
// Together, the 3 * 168 registers that a block of three warpgroups starts with.
constexpr int PRODUCER_REGISTERS = 40, CONSUMER_REGISTERS = 232;
// The tensor cores truncate their sums, so split operands start afresh in each chunk and add the result in fp32.
// That takes a second set of registers, which has room for this many channels at a time.
constexpr int BATCH_CHANNELS = SPLIT && TILE_CHANNELS > 128 ? 128 : TILE_CHANNELS;

struct Shared {
    Window windows[STAGE_COUNT];
    PackedChunk chunks[STAGE_COUNT];
    Mbarrier full[STAGE_COUNT];  // the window and all blocks' shares of the chunk have landed
    Mbarrier empty[STAGE_COUNT]; // every consumer warp of the cluster has finished with the stage
};
static_assert(sizeof(Shared) == SHARED_BYTES && sizeof(Window) % 1024 == 0);
static_assert(ALIGNED, "TMA copies start and end on 16 bytes");

// Calls `visit(tile, channel_tile)` for this block's share of the work. All blocks of a cluster make as many calls.
template <typename Visit> __device__ __forceinline__ void for_each_tile(const Sizes &sizes, u32 jobs, Visit visit) {
    const u32 channel_tiles = sizes.channel_tiles();
    for (u32 job = blockIdx.x / CLUSTER; job < jobs; job += gridDim.x / CLUSTER)
        visit(Tile(sizes, job / channel_tiles * CLUSTER + blockIdx.x % CLUSTER), job % channel_tiles);
}

__device__ __forceinline__ void produce(Shared &shared, const TensorMap &x, const PackedChunk *packed,
                                        const Sizes &sizes, u32 jobs) {
    constexpr u32 SHARE_BYTES = sizeof(PackedChunk) / CLUSTER;
    static_assert(SHARE_BYTES % 16 == 0);
    const u32 share = blockIdx.x % CLUSTER * SHARE_BYTES;
    RingPosition<STAGE_COUNT> ring;
    tma_prefetch_map(x);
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
        }
    });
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
                sums[batch * BATCH_CHANNELS / 2 + i] += partial[i];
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

__device__ __forceinline__ void consume(Shared &shared, float *y, const Sizes &sizes, u32 jobs, int warp) {
    const int lane = threadIdx.x % WARP_SIZE;
    RingPosition<STAGE_COUNT> ring;
    float partial[BATCH_CHANNELS / 2] = {};
    const Turns turns{warp / 4};
    if (turns.warpgroup == 1)
        turns.pass();
    for_each_tile(sizes, jobs, [&](const Tile &tile, int channel_tile) {
        const RowPair rows(sizes, tile, 16 * warp, lane);
        const auto read = [&](Activations &activations) {
            shared.full[ring.stage].wait(ring.parity);
            activations = rows.read(sizes, shared.windows[ring.stage], shared.chunks[ring.stage]);
        };
        float sums[TILE_CHANNELS / 2] = {};
        Activations next;
        if (READ_AHEAD)
            read(next);
#pragma unroll 1
        for (int chunk = 0; chunk < sizes.chunks(); ++chunk) {
            if (!READ_AHEAD)
                read(next);
            // Padding here also gives the running products registers of their own. The assembler would merge a plain
            // copy with `next`, and the read ahead would overwrite operands in use.
            Activations current = rows.padded(next);
            const u32 stage = ring.stage;
            ring.advance();
            add_residual(sums, chunk - channel_tile * (TILE_CHANNELS / CHUNK), current);
            multiply(sums, partial, current, shared.chunks[stage], turns, [&] {
                if (READ_AHEAD && chunk + 1 < sizes.chunks())
                    read(next);
            });
            if (CLUSTER == 1 && lane == 0)
                shared.empty[stage].arrive();
            if (CLUSTER > 1 && lane < CLUSTER)
                shared.empty[stage].arrive_at(lane);
        }
        rows.store<STREAM_STORES>(y, sizes, tile, channel_tile * TILE_CHANNELS, sums);
    });
    if (turns.warpgroup == 0)
        turns.await();
}

// A job is CLUSTER neighbouring tiles of positions and one tile of channels.
extern "C" __global__ void __launch_bounds__(THREADS, 1)
    hopper(const __grid_constant__ TensorMap x, const PackedChunk *packed, float *y, int samples, int channels,
           int length, int dilation, int jobs) {
    extern __shared__ __align__(1024) char shared_bytes[];
    Shared &shared = *reinterpret_cast<Shared *>(shared_bytes);
    const Sizes sizes{samples, channels, length, dilation};
    const int warp = warp_index();

    if (threadIdx.x < STAGE_COUNT) {
        shared.full[threadIdx.x].init(1);
        shared.empty[threadIdx.x].init(CONSUMER_WARPS * CLUSTER);
        mbarrier_publish();
    }
    if constexpr (CLUSTER > 1)
        cluster_sync();
    else
        __syncthreads();

    if (warp >= CONSUMER_WARPS) {
        warpgroup_shrink_registers<PRODUCER_REGISTERS>();
        if (warp == CONSUMER_WARPS && elect_one())
            produce(shared, x, packed, sizes, jobs);
        __syncwarp();
    } else {
        warpgroup_grow_registers<CONSUMER_REGISTERS>();
        consume(shared, y, sizes, jobs, warp);
    }
    // No block may end while another can still arrive at its barriers.
    if constexpr (CLUSTER > 1) {
        cluster_arrive_relaxed();
        cluster_wait();
    }
}
