// LeNet-5's sizes and weights, in PyTorch's layouts, and what all of its kernels share.
//   image 32 x 32 -> conv1, ReLU, pool -> 6 maps 14 x 14 -> conv2, ReLU, pool -> 16 x 5 x 5 features -> fc1, fc2, fc3
// A window is the 6 x 6 inputs under one pooled value. Its largest sum is taken first, since bias and ReLU keep order.
#pragma once

#include "common/prefetch.cuh"
#include "common/relu.cuh"

constexpr int FILTER_SIDE = 5, TAPS = FILTER_SIDE * FILTER_SIDE, WINDOW_SIDE = FILTER_SIDE + 1;
constexpr int IMAGE_SIDE = 32, PIXELS = IMAGE_SIDE * IMAGE_SIDE;
constexpr int MAPS = 6, MAP_SIDE = 14, MAP_SIZE = MAP_SIDE * MAP_SIDE;
constexpr int PLANES = 16, PLANE_SIDE = 5, PLANE_SIZE = PLANE_SIDE * PLANE_SIDE;
constexpr int FEATURES = PLANES * PLANE_SIZE, HIDDEN1 = 120, HIDDEN2 = 84;

struct Layer {
    const float *weight, *bias;
};

#define LAYER_PARAMETERS(NAME) const float *NAME##_weight, const float *NAME##_bias
#define LAYER(NAME) (Layer{NAME##_weight, NAME##_bias})

__device__ __forceinline__ float4 load_quad(const float *from) {
    return *reinterpret_cast<const float4 *>(from);
}

// Thread `thread` of `threads` asks for its share of `count` values, in the 64 bytes that memory delivers at a time.
__device__ __forceinline__ void prefetch_values(const float *values, i64 count, i64 thread, i64 threads) {
    constexpr int BURST = 16;
#pragma unroll 1
    for (i64 i = BURST * thread; i < count; i += BURST * threads)
        prefetch_l1(values + i);
}

// Adds one input channel's part to the four sums under a pooled value, for each of Channels outputs.
// `row(y)` is the address of the window's row y, aligned to 8 bytes; `weight(tap, channel)` is a value.
template <int Channels, typename Row, typename Weight>
__device__ __forceinline__ void convolve_window(float (&sums)[Channels][4], Row row, Weight weight) {
    float window[WINDOW_SIDE][WINDOW_SIDE];
#pragma unroll
    for (int y = 0; y < WINDOW_SIDE; ++y)
#pragma unroll
        for (int x = 0; x < WINDOW_SIDE; x += 2) {
            const float2 pair = *reinterpret_cast<const float2 *>(row(y) + x);
            window[y][x] = pair.x;
            window[y][x + 1] = pair.y;
        }
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap)
#pragma unroll
        for (int channel = 0; channel < Channels; ++channel) {
            const float factor = weight(tap, channel);
#pragma unroll
            for (int i = 0; i < 4; ++i)
                sums[channel][i] += factor * window[tap / FILTER_SIDE + i / 2][tap % FILTER_SIDE + i % 2];
        }
}

__device__ __forceinline__ float largest_of(float a, float b, float c, float d) {
    return max_keeping_nan(max_keeping_nan(a, b), max_keeping_nan(c, d));
}

__device__ __forceinline__ float pool(const float (&sums)[4], float bias) {
    return relu(largest_of(sums[0], sums[1], sums[2], sums[3]) + bias);
}
