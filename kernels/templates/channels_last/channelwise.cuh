// Windows within each channel of a channels-last map, or each small group of them: a convolution, a pool, or with one
// tap a copy.
// A thread takes one vector of channels, and `turns` tiles of TILE_H x TILE_W outputs, whose inputs it loads once each.
//
//   KIND, DIVISOR, OUTSIDE    sum or max; what divides it; the padding's value
//   WEIGHTED                  the taps have weights
//   GROUP                     channels that mix: a power of two
//   BLOCK, LANES              threads, and the vectors across them
//   TAPS_, STRIDE_, DILATION_ and PAD_ with Y and X;  IN_ and OUT_ with H and W
//   EARLY                     the weights may be loaded before the previous launch has ended
//   INPUT_VALUES              the tensors with a value for each channel, each after a comma
#pragma once

#include "common/opaque.cuh"
#include "templates/channels_last/overlap.cuh"
#include "templates/channels_last/results.cuh"
#include "templates/fold.cuh"

constexpr int TAPS = TAPS_Y * TAPS_X, TERMS = GROUP * TAPS, DOWN = BLOCK / LANES;
constexpr int TILES_Y = ceil_div(OUT_H, TILE_H), TILES_X = ceil_div(OUT_W, TILE_W);
constexpr int SPAN_Y = (TILE_H - 1) * STRIDE_Y + (TAPS_Y - 1) * DILATION_Y + 1;
constexpr int SPAN_X = (TILE_W - 1) * STRIDE_X + (TAPS_X - 1) * DILATION_X + 1;
// The nearest input to a place in the padding is in the same window, and changes no maximum.
constexpr bool REPEATS_EDGE = Kind::KIND == Kind::max && DILATION_Y * DILATION_X == 1;

// A group is several vectors, or a vector several groups.
constexpr int MIXED = GROUP < WIDTH ? GROUP : WIDTH;

using Vector = fused::Pack<float, WIDTH>;

// The tap by which an output meets the input that is `distance` past its first; -1 if there is none.
__device__ __forceinline__ constexpr int tap_at(int distance, int dilation, int taps) {
    return distance >= 0 && distance % dilation == 0 && distance / dilation < taps ? distance / dilation : -1;
}

// Adds what one vector of input channels gives.
__device__ __forceinline__ void fold_vector(const fused::Functors &region, const Vector (*weights)[LANES], int image,
                                            int top, int left, int channel, float (&values)[TILE_H * TILE_W][WIDTH]) {
    // With more rows at once, the compiler starts all their loads and runs out of registers.
    constexpr int ROWS_AT_ONCE = SPAN_Y * SPAN_X <= 16 ? SPAN_Y : SPAN_X <= 4 ? 3 : SPAN_X <= 6 ? 2 : 1;
#pragma unroll ROWS_AT_ONCE
    for (int down = 0; down < SPAN_Y; ++down) {
        const int y = top * STRIDE_Y - PAD_Y + down;
        float inputs[SPAN_X][WIDTH];
#pragma unroll
        for (int across = 0; across < SPAN_X; ++across) {
            const int x = left * STRIDE_X - PAD_X + across;
            region.input(image, min(max(y, 0), IN_H - 1), min(max(x, 0), IN_W - 1), channel, inputs[across]);
            for (float &input : inputs[across])
                input = REPEATS_EDGE || (u32(y) < IN_H && u32(x) < IN_W) ? input : OUTSIDE;
        }
#pragma unroll
        for (int row = 0; row < TILE_H; ++row) {
            const int tap_y = tap_at(down - row * STRIDE_Y, DILATION_Y, TAPS_Y);
            if (tap_y < 0)
                continue;
#pragma unroll
            for (int term = 0; term < TAPS_X * MIXED; ++term) {
                const int tap_x = term / MIXED, member = term % MIXED;
                const Vector weight =
                    WEIGHTED ? weights[member * TAPS + tap_y * TAPS_X + tap_x][threadIdx.x % LANES] : Vector{};
#pragma unroll
                for (int item = 0; item < TILE_W * WIDTH; ++item) {
                    const int column = item / WIDTH, i = item % WIDTH;
                    const float input = inputs[column * STRIDE_X + tap_x * DILATION_X][i - i % MIXED + member];
                    float &value = values[row * TILE_W + column][i];
                    value = WEIGHTED                  ? value + input * weight.at[i]
                            : Kind::KIND == Kind::max ? larger(value, input)
                                                      : value + input;
                }
            }
        }
    }
}

__device__ __forceinline__ void fold_tile(const fused::Functors &region, const Vector (*weights)[LANES], int image,
                                          int top, int left, int channel, float (&values)[TILE_H * TILE_W][WIDTH]) {
#pragma unroll
    for (auto &output : values) {
        for (float &value : output)
            value = Fold<Kind::KIND>::empty().value;
    }
    const int first = GROUP > WIDTH ? channel & -GROUP : channel;
#pragma unroll 1
    for (int member = 0; member < GROUP; member += MIXED)
        fold_vector(region, weights + member * TAPS, image, top, left, first + member, values);
#pragma unroll
    for (auto &output : values) {
        for (float &value : output)
            value *= 1.0f / DIVISOR;
    }
}

extern "C" __global__ void __launch_bounds__(BLOCK, RESIDENT)
    channelwise(float4 *partials, int images, int channels, int turns, FUSED_PARAMETERS) {
    __shared__ Vector weights[WEIGHTED ? TERMS : 1][LANES];
    const fused::Functors region{FUSED_ARGUMENTS};
    const u32 column_tiles = ceil_div(channels, LANES * WIDTH), part = blockIdx.x / column_tiles;
    const int first_channel = blockIdx.x % column_tiles * LANES * WIDTH;
    const int channel = first_channel + threadIdx.x % LANES * WIDTH;
    begin_layer();
    prefetch_channels(channels INPUT_VALUES);
    if (!EARLY)
        wait_for_inputs();
#if WEIGHTED
    for (int item = threadIdx.x; item < LANES * WIDTH * TERMS; item += BLOCK) {
        float weight[1];
        region.weight(min(first_channel + item / TERMS, channels - 1), item % TERMS, weight);
        weights[item % TERMS][item / TERMS / WIDTH].at[item / TERMS % WIDTH] = weight[0];
    }
    __syncthreads();
#endif
    if (EARLY)
        wait_for_inputs();

    Results results;
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn) {
        const u32 tile = (part * turns + turn) * DOWN + threadIdx.x / LANES;
        const int image = tile / (TILES_Y * TILES_X), top = tile / TILES_X % TILES_Y * TILE_H,
                  left = tile % TILES_X * TILE_W;
        if (image >= images || channel >= channels)
            break;
        // Otherwise the compiler keeps all the weights in registers from turn to turn.
        make_memory_opaque();
        float values[TILE_H * TILE_W][WIDTH];
        int pixels[TILE_H * TILE_W];
        fold_tile(region, weights, image, top, left, channel, values);
#pragma unroll
        for (int output = 0; output < TILE_H * TILE_W; ++output) {
            const int y = top + output / TILE_W, x = left + output % TILE_W;
            pixels[output] = y < OUT_H && x < OUT_W ? (image * OUT_H + y) * OUT_W + x : -1;
        }
        results.put(region, pixels, channel, values);
    }
#if WITH_MOMENTS
    __shared__ float4 moments[WIDTH * (BLOCK + 1)];
    const int parts = gridDim.x / column_tiles;
    results.publish<BLOCK, LANES>(moments, partials + i64{first_channel} * parts + part, parts,
                                  channels - first_channel);
#endif
    end_layer();
}
