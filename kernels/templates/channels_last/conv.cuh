// A convolution over channels-last maps on wgmma. A block takes TILE_M positions and TILE_N filters of one group.
//
// Positions run through the padded planes, row after row, so each tap reads the same patch of inputs at another
// offset. A plane is one strip of an image's columns. With one tap, positions are simply pixels.
// The block goes through the inputs in rounds of DEPTH chunks. It loads a round's patch through the prologue, and takes
// the filters from a ring that TMA fills. The sums leave through shared memory, where a cluster adds its slices.
//
//   OPERAND, VECTORS          the operands' type, and how many times 16 bytes of channels make a chunk
//   TAPS_Y, TAPS_X            with DILATION_Y and DILATION_X
//   PLANE_H, PLANE_W          positions in a plane; STRIPS planes, of STRIP_W outputs across, make an image
//   IN_H, IN_W, OUT_H, OUT_W  with PAD_Y and PAD_X
//   BOXES, STAGES             chunks or taps in a stage of the ring, and its stages
//   BY_TMA                    the input is a matrix in memory, and goes through the ring too
//   LOAD_WIDTH                channels in one call of the prologue
//   ALONG_PIXELS              neighbouring threads load neighbouring pixels, not channels
//   PATCHES                   1 where there is only one round, and otherwise 2
//   EARLY                     the filters may be loaded before the previous launch has ended
//   INPUT_VALUES, OUTPUT_VALUES   the tensors with a value for each channel, each after a comma
#pragma once

#include "common/opaque.cuh"
#include "common/tma.cuh"
#include "common/warp.cuh"
#include "common/wgmma.cuh"
#include "templates/channels_last/overlap.cuh"
#include "templates/channels_last/results.cuh"

constexpr Operand TYPE = Operand::OPERAND;
constexpr int THREADS = TILE_M == 64 ? 128 : 256, SLABS = TILE_M * 2 / THREADS; // of 64 positions, in a warpgroup
constexpr int VECTOR = TYPE == Operand::tf32 ? 4 : 8, CHUNK = VECTORS * VECTOR, ROW_BYTES = 16 * VECTORS;
constexpr int TAPS = TAPS_Y * TAPS_X, STEPS = TAPS * DEPTH / BOXES; // stages that a round takes
constexpr int PATCH = TILE_M + (TAPS_Y - 1) * DILATION_Y * PLANE_W + (TAPS_X - 1) * DILATION_X;
// A patch is [vector][position], with an odd pitch against bank conflicts.
constexpr int PATCH_PITCH = (PATCH | 1) * 16, PATCH_BYTES = BY_TMA ? 0 : DEPTH * VECTORS * PATCH_PITCH;
constexpr int FILTER_BYTES = TILE_N * ROW_BYTES, INPUT_BYTES = BY_TMA ? TILE_M * ROW_BYTES : 0;
constexpr int BOX_BYTES = FILTER_BYTES + INPUT_BYTES, STAGE_BYTES = BOXES * BOX_BYTES;
constexpr int SUM_PITCH = TILE_N + 8;

struct Place {
    int image, y, x, first_x;

    __device__ __forceinline__ explicit Place(u32 position) {
        const u32 plane = position / (PLANE_H * PLANE_W), within = position % (PLANE_H * PLANE_W);
        image = plane / STRIPS, first_x = plane % STRIPS * STRIP_W, y = within / PLANE_W, x = within % PLANE_W;
    }

    // The pixel, or -1 in the padding.
    __device__ __forceinline__ int input(int images) const {
        const u32 row = y - PAD_Y, column = first_x + x - PAD_X;
        return image < images && row < IN_H && column < IN_W ? int((image * IN_H + row) * IN_W + column) : -1;
    }

    // The pixel, or -1 where the position is only there to be read.
    __device__ __forceinline__ int output(int images) const {
        const bool exists = image < images && y < OUT_H && x < STRIP_W && first_x + x < OUT_W;
        return exists ? (image * OUT_H + y) * OUT_W + first_x + x : -1;
    }
};

// A thread's share of each patch: one vector of every few positions.
struct Loader {
    static constexpr int ACROSS = VECTORS * DEPTH, DOWN = THREADS / ACROSS, ROWS = ceil_div(PATCH, DOWN);
    static constexpr int BATCH = ceil_div(ROWS, ceil_div(ROWS, LOAD_BATCH));
    int vector, first_row;
    u32 pixels[ROWS];

    __device__ __forceinline__ Loader(u32 first_position, int images) {
        vector = ALONG_PIXELS ? threadIdx.x / DOWN : threadIdx.x % ACROSS;
        first_row = ALONG_PIXELS ? threadIdx.x % DOWN : threadIdx.x / ACROSS;
#pragma unroll
        for (int row = 0; row < ROWS; ++row) {
            pixels[row] = Place(first_position + min(first_row + row * DOWN, PATCH - 1)).input(images);
            // Otherwise the compiler moves this work after the wait for the previous launch.
            if (TAPS > 1)
                make_opaque(pixels[row]);
        }
    }

    static __device__ __forceinline__ u32 word(const float (&values)[VECTOR], int i) {
        if constexpr (TYPE == Operand::tf32)
            return __float_as_uint(round_tf32(values[i]));
        else if constexpr (TYPE == Operand::fp16)
            return pack_fp16(values[2 * i % VECTOR], values[(2 * i + 1) % VECTOR]);
        else
            return pack_bf16(values[2 * i % VECTOR], values[(2 * i + 1) % VECTOR]);
    }

    // Loads are unconditional, so that all are in flight together and share what belongs to their channels.
    __device__ __forceinline__ uint4 fetch(const fused::Functors &region, int pixel, int group, int channel,
                                           int inputs) const {
        float values[VECTOR];
#pragma unroll
        for (int first = 0; first < VECTOR; first += LOAD_WIDTH) {
            float piece[LOAD_WIDTH];
            const bool exists = channel + first < inputs;
            region.input(max(pixel, 0), group, exists ? channel + first : 0, piece);
#pragma unroll
            for (int i = 0; i < LOAD_WIDTH; ++i)
                values[first + i] = exists || LOAD_WIDTH == VECTOR ? piece[i] : 0;
        }
        const u32 mask = pixel >= 0 && channel < inputs ? ~0u : 0;
        return make_uint4(word(values, 0) & mask, word(values, 1) & mask, word(values, 2) & mask,
                          word(values, 3) & mask);
    }

    __device__ __forceinline__ void load(const fused::Functors &region, u8 *patch, int group, int round,
                                         int inputs) const {
        uint4 *own = reinterpret_cast<uint4 *>(patch + vector * PATCH_PITCH) + first_row;
#pragma unroll
        for (int first = 0; first < ROWS; first += BATCH) {
            uint4 batch[BATCH];
#pragma unroll
            for (int row = first; row < min(first + BATCH, ROWS); ++row)
                batch[row - first] = fetch(region, pixels[row], group, (round * ACROSS + vector) * VECTOR, inputs);
#pragma unroll
            for (int row = first; row < min(first + BATCH, ROWS); ++row) {
                if ((row + 1) * DOWN <= PATCH || first_row + row * DOWN < PATCH)
                    own[row * DOWN] = batch[row - first];
            }
        }
    }
};

// Starts the products of one stage, which is the given step of its round.
__device__ __forceinline__ void multiply(float (&sums)[SLABS][TILE_N / 2], const u8 *stage, const u8 *patch, int step,
                                         int first_row) {
    const u64 filters = wgmma_descriptor<ROW_BYTES>(stage);
    const u64 inputs = BY_TMA ? wgmma_descriptor<ROW_BYTES>(stage + FILTER_BYTES + first_row * ROW_BYTES)
                              : wgmma_descriptor<16>(patch + first_row * 16, 128, PATCH_PITCH);
    wgmma_fence();
#pragma unroll
    for (int box = 0; box < BOXES; ++box) {
        const int tap = step * BOXES + box;
        const int shift = TAPS == 1 ? box * VECTORS * PATCH_PITCH
                                    : (tap / TAPS_X * DILATION_Y * PLANE_W + tap % TAPS_X * DILATION_X) * 16;
#pragma unroll
        for (int pair = 0; pair < VECTORS / 2; ++pair) {
#pragma unroll
            for (int slab = 0; slab < SLABS; ++slab) {
                const int offset = BY_TMA ? box * BOX_BYTES + slab * 64 * ROW_BYTES + pair * 32
                                          : shift + slab * 64 * 16 + pair * 2 * PATCH_PITCH;
                wgmma<TYPE>(sums[slab], inputs + wgmma_offset(offset),
                            filters + wgmma_offset(box * BOX_BYTES + pair * 32));
            }
        }
    }
    wgmma_commit();
}

// Each block of the cluster takes its share of the rows, and adds up all the blocks' sums for them.
__device__ __forceinline__ void finish_rows(const fused::Functors &region, Results &results, const float *sums,
                                            int slice, u32 first_position, int images, int first_channel,
                                            int channels) {
    constexpr int LANES = TILE_N / WIDTH, DOWN = THREADS / LANES, OWNED = TILE_M / SLICES;
    constexpr int ROWS = ceil_div(OWNED, DOWN), BATCH = ROWS < STORE_BATCH ? ROWS : STORE_BATCH;
    const int column = threadIdx.x % LANES * WIDTH;
    if (column >= channels || threadIdx.x / LANES >= OWNED)
        return;
#pragma unroll 1
    for (int first = 0; first < ROWS; first += BATCH) {
        float values[BATCH][WIDTH] = {};
        int pixels[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; ++i) {
            const int row = slice * OWNED + (first + i) * DOWN + threadIdx.x / LANES;
            constexpr int PIECE = WIDTH < 4 ? WIDTH : 4;
            pixels[i] = Place(first_position + row).output(images);
#pragma unroll
            for (int piece = 0; piece < WIDTH; piece += PIECE) {
                const float *local = sums + row * SUM_PITCH + column + piece;
#pragma unroll
                for (int rank = 0; rank < SLICES; ++rank) {
#if SLICES == 1
                    const auto part = *reinterpret_cast<const fused::Pack<float, PIECE> *>(local);
#else
                    const float4 remote = cluster_load(cluster_address(local, rank));
                    const fused::Pack<float, PIECE> part{{remote.x, remote.y, remote.z, remote.w}};
#endif
#pragma unroll
                    for (int j = 0; j < PIECE; ++j)
                        values[i][piece + j] = rank ? values[i][piece + j] + part.at[j] : part.at[j];
                }
            }
        }
        results.put(region, pixels, first_channel + column, values);
    }
}

// `inputs` and `outputs` count the channels of one group. With one tap, `images` counts pixels.
extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT)
    conv_channels_last(const __grid_constant__ TensorMap filter_map, const __grid_constant__ TensorMap input_map,
                       float4 *partials, int images, int inputs, int outputs, FUSED_PARAMETERS) {
    extern __shared__ u8 unaligned[];
    __shared__ Mbarrier full[STAGES], empty[STAGES];
    const fused::Functors region{FUSED_ARGUMENTS};
    u8 *const ring = unaligned + (-shared_address(unaligned) & 1023), *const patches = ring + STAGES * STAGE_BYTES;

    const u32 column_tiles = ceil_div(outputs, TILE_N), slice = blockIdx.x % SLICES, tile = blockIdx.x / SLICES;
    const u32 first_column = tile % column_tiles * TILE_N, group = tile / column_tiles % GROUPS;
    const u32 row_tile = tile / column_tiles / GROUPS, first_position = row_tile * TILE_M;
    const int first_channel = group * outputs + first_column, all_rounds = ceil_div(inputs, DEPTH * CHUNK);
    const int first_round = all_rounds * slice / SLICES;
    const int rounds = PATCHES == 1 ? 1 : all_rounds * (slice + 1) / SLICES - first_round;
    const int warp = warp_index(), steps = rounds * STEPS;

    const auto load_filters = [&](int step, u32 stage) {
        full[stage].arrive_expecting(STAGE_BYTES);
#pragma unroll
        for (int box = 0; box < BOXES; ++box) {
            const u32 place = (first_round * STEPS + step) * BOXES + box;
            tma_load(ring + stage * STAGE_BYTES + box * BOX_BYTES, filter_map, full[stage], place / TAPS * CHUNK,
                     place % TAPS, first_channel);
        }
    };
    const auto load_inputs = [&](int step, u32 stage) {
#pragma unroll
        for (int box = 0; box < (BY_TMA ? BOXES : 0); ++box)
            tma_load(ring + stage * STAGE_BYTES + box * BOX_BYTES + FILTER_BYTES, input_map, full[stage],
                     ((first_round + step) * BOXES + box) * CHUNK, group, first_position);
    };
    const auto fill_ring = [&](auto load) {
        if (warp == 0 && elect_one()) {
            for (int step = 0; step < min(steps, STAGES); ++step)
                load(step, step);
        }
    };

    if (threadIdx.x == 0) {
        tma_prefetch_map(filter_map);
        if (BY_TMA)
            tma_prefetch_map(input_map);
        for (int stage = 0; stage < STAGES; ++stage)
            full[stage].init(1), empty[stage].init(THREADS / WARP_SIZE);
        mbarrier_publish();
    }
    __syncthreads();
    begin_layer();
    if (EARLY)
        fill_ring(load_filters);
    prefetch_channels(GROUPS * inputs INPUT_VALUES);
    prefetch_channels(GROUPS * outputs OUTPUT_VALUES);
    const Loader loader(first_position, images);
    wait_for_inputs();
    if (!EARLY)
        fill_ring(load_filters);
    if (BY_TMA)
        fill_ring(load_inputs);

    float sums[SLABS][TILE_N / 2] = {};
    RingPosition<STAGES> next, oldest;
    const int first_row = warp / 4 * SLABS * 64;
    // Hands back the stage of a step whose products are done.
    const auto release = [&](int step) {
        if (step + STAGES < steps) {
            if (elect_one())
                empty[oldest.stage].arrive();
            if (warp == 0) {
                empty[oldest.stage].wait(oldest.parity);
                if (elect_one())
                    load_filters(step + STAGES, oldest.stage), load_inputs(step + STAGES, oldest.stage);
            }
            __syncwarp();
        }
        oldest.advance();
    };
#pragma unroll 1
    for (int round = 0; round < rounds; ++round) {
        u8 *const patch = patches + round % PATCHES * PATCH_BYTES;
        if constexpr (!BY_TMA) {
            loader.load(region, patch, group, first_round + round, inputs);
            fence_async_proxy();
            wgmma_wait<0>();
            __syncthreads();
        }
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            full[next.stage].wait(next.parity);
            multiply(sums, ring + next.stage * STAGE_BYTES, patch, step, first_row);
            next.advance();
            if (round > 0 || step > 0) {
                wgmma_wait<1>();
                release(round * STEPS + step - 1);
            }
        }
    }
    wgmma_wait<0>();
    __syncthreads();

    float *const shared_sums = reinterpret_cast<float *>(ring);
    const int lane = threadIdx.x % WARP_SIZE;
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) {
        wgmma_pin(sums[slab]);
        float *own = shared_sums + (first_row + slab * 64 + warp % 4 * 16 + lane / 4) * SUM_PITCH + lane % 4 * 2;
#pragma unroll
        for (int pair = 0; pair < TILE_N / 4; ++pair)
            *reinterpret_cast<float2 *>(own + pair % 2 * 8 * SUM_PITCH + pair / 2 * 8) =
                make_float2(sums[slab][2 * pair], sums[slab][2 * pair + 1]);
    }
    if (SLICES > 1)
        cluster_sync();
    else
        __syncthreads();

    Results results;
    finish_rows(region, results, shared_sums, slice, first_position, images, first_channel, outputs - first_column);
    if (SLICES > 1)
        cluster_arrive_relaxed();
    if constexpr (WITH_MOMENTS) {
        const int parts = gridDim.x / (column_tiles * GROUPS);
        results.publish<THREADS, TILE_N / WIDTH>(reinterpret_cast<float4 *>(shared_sums + TILE_M * SUM_PITCH),
                                                 partials + i64{first_channel} * parts + row_tile * SLICES + slice,
                                                 parts, outputs - first_column);
    }
    // The others may still be reading this block's sums.
    if (SLICES > 1)
        cluster_wait();
    end_layer();
}
