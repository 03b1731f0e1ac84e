// y = x + conv1d(ReLU(BN(x))) + bias with mma.sync, from the weights that pack.cu wrote. Takes any length and dilation.
//
// A block computes one tile of positions for TILE_CHANNELS channels; a warp, one segment for WARP_CHANNELS of them.
// All threads copy, STAGE_COUNT - 1 chunks ahead of the products.
#include "common/cp_async.cuh"
#include "common/dependent_launch.cuh"
#include "common/mma.cuh"
#include "common/warp.cuh"
#include "tasks/dilated_conv/exact.cuh"

constexpr int THREADS = TILE_SEGMENTS * TILE_CHANNELS / WARP_CHANNELS * WARP_SIZE;
constexpr int ROW_BLOCKS = SEGMENT / 16;

struct Stage {
    Window window;
    PackedChunk chunk;
};
static_assert(STAGE_COUNT * sizeof(Stage) == SHARED_BYTES && STAGE_COUNT >= 2 && WARP_CHANNELS % 16 == 0);

using Sums = float[ROW_BLOCKS][WARP_CHANNELS / 2];

__device__ __forceinline__ void start_copies(Stage &stage, const float *sample, const PackedChunk &from,
                                             const Sizes &sizes, const Tile &tile, int first_channel) {
    constexpr u32 VECTOR = ALIGNED ? 4 : 1, ROW_PIECES = SEGMENT / VECTOR;
    constexpr u32 WINDOW_PIECES = sizeof(Window) / (4 * VECTOR), CHUNK_PIECES = sizeof(PackedChunk) / 16;
#pragma unroll 6
    for (u32 first = 0; first < WINDOW_PIECES; first += THREADS) {
        const u32 piece = first + threadIdx.x;
        const int segment = piece / ROW_PIECES / CHUNK, row = piece / ROW_PIECES % CHUNK;
        const int column = piece % ROW_PIECES * VECTOR;
        const int position = tile.window_start(sizes, segment) + column, channel = first_channel + row;
        const bool valid = u32(position) < u32(sizes.length) && channel < sizes.channels;
        if (WINDOW_PIECES % THREADS == 0 || piece < WINDOW_PIECES)
            cp_async<4 * VECTOR>(reinterpret_cast<char *>(stage.window) + window_offset(segment, row, column),
                                 sample + (valid ? i64{channel} * sizes.length + position : 0), valid);
    }
#pragma unroll
    for (u32 first = 0; first < CHUNK_PIECES; first += THREADS)
        if (first + THREADS <= CHUNK_PIECES || first + threadIdx.x < CHUNK_PIECES)
            cp_async<16>(reinterpret_cast<uint4 *>(&stage.chunk) + first + threadIdx.x,
                         reinterpret_cast<const uint4 *>(&from) + first + threadIdx.x);
}

// Adds one chunk to the four sums at `sums`, the smallest terms first; `which` picks one of the two groups in
// `weights`. The tensor cores truncate their sums, so split operands start from zero and add the result in fp32.
__device__ __forceinline__ void multiply_group(float *sums, const Activations &activations,
                                               const u32 (&weights)[TAPS][PARTS][4], int which) {
    float partial[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
        partial[i] = SPLIT ? 0 : sums[i];
#pragma unroll
    for (int term = TERMS - 1; term >= 0; --term)
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
            const u32 *words = weights[tap][term / 2] + 2 * which;
            mma_sync<TYPE>(partial, activations.words[tap][term % 2], {words[0], words[1]});
        }
#pragma unroll
    for (int i = 0; i < 4; ++i)
        sums[i] = SPLIT ? sums[i] + partial[i] * activations.units[i / 2] : partial[i];
}

__device__ __forceinline__ void multiply(Sums &sums, const Activations (&activations)[ROW_BLOCKS],
                                         const PackedChunk &chunk, int first_group, int lane) {
#pragma unroll
    for (int group = 0; group < WARP_CHANNELS / 8; group += 2) {
        u32 weights[TAPS][PARTS][4];
#pragma unroll
        for (int i = 0; i < TAPS * PARTS; ++i)
            load_matrices(weights[i / PARTS][i % PARTS],
                          reinterpret_cast<const uint4 *>(chunk.weights[i / PARTS][i % PARTS] + first_group + group) +
                              lane);
#pragma unroll
        for (int i = 0; i < 2 * ROW_BLOCKS; ++i)
            multiply_group(sums[i / 2] + 4 * (group + i % 2), activations[i / 2], weights, i % 2);
    }
}

extern "C" __global__ void __launch_bounds__(THREADS)
    mma(const float *x, const float *weight, const PackedChunk *packed, float *y, int samples, int channels, int length,
        int dilation) {
    extern __shared__ __align__(128) Stage stages[];
    const Sizes sizes{samples, channels, length, dilation};
    const Tile tile(sizes, blockIdx.x / sizes.channel_tiles());
    const int channel_tile = blockIdx.x % sizes.channel_tiles();
    const int warp = warp_index(), lane = threadIdx.x % WARP_SIZE;
    const int first_row = warp % TILE_SEGMENTS * SEGMENT, first_column = warp / TILE_SEGMENTS * WARP_CHANNELS;
    const int first_channel = channel_tile * TILE_CHANNELS + first_column;
    const RowPair rows[ROW_BLOCKS] = {{sizes, tile, first_row, lane}, {sizes, tile, first_row + 16, lane}};
    const Originals originals{x, weight, packed};
    x += i64{tile.sample} * channels * length;
    packed += channel_tile * sizes.chunks();

    wait_for_previous_launch();
    Sums sums = {};
    float largest_units[ROW_BLOCKS] = {};
#pragma unroll 1
    for (int chunk = 1 - STAGE_COUNT; chunk < sizes.chunks(); ++chunk) {
        // After the barrier this chunk has landed, and the one before it is free to be replaced.
        cp_async_wait<STAGE_COUNT - 2>();
        __syncthreads();
        const int ahead = chunk + STAGE_COUNT - 1;
        if (ahead < sizes.chunks())
            start_copies(stages[ahead % STAGE_COUNT], x, packed[ahead], sizes, tile, ahead * CHUNK);
        cp_async_commit();
        if (chunk < 0)
            continue;

        const Stage &stage = stages[chunk % STAGE_COUNT];
        Activations activations[ROW_BLOCKS];
#pragma unroll
        for (int i = 0; i < ROW_BLOCKS; ++i)
            activations[i] = rows[i].padded(rows[i].read(sizes, stage.window, stage.chunk));
#pragma unroll
        for (int i = 0; i < ROW_BLOCKS; ++i) {
            add_to_group(sums[i], chunk - first_channel / CHUNK, activations[i].residual);
            largest_units[i] = fmaxf(largest_units[i], activations[i].larger_unit());
        }
        multiply(sums, activations, stage.chunk, first_column / 8, lane);
    }
#pragma unroll
    for (int i = 0; i < ROW_BLOCKS; ++i) {
        if constexpr (SPLIT || SCALED)
            ensure_accuracy(sums[i], largest_units[i], originals, sizes, tile, rows[i], first_channel);
        rows[i].store<false>(y, sizes, tile, first_channel, sums[i]);
    }
}
