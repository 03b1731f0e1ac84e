// The products of the stem and the transitions, whose operands a warp makes in its registers.
#pragma once

#include "tasks/densenet201/operands.cuh"

// A lane's share of 16 pixels: rows g and g + 8 of mma.cuh.
struct PixelOperand {
    u32 words[PRODUCTS][4];

    __device__ __forceinline__ void set(float4 upper, float4 lower) {
#pragma unroll
        for (int product = 0; product < PRODUCTS; ++product) {
            const uint2 first = operand_words<Side::pixels>(upper, product);
            const uint2 second = operand_words<Side::pixels>(lower, product);
            words[product][0] = first.x, words[product][1] = second.x;
            words[product][2] = first.y, words[product][3] = second.y;
        }
    }
};

// A lane's share of eight output channels: column g of mma.cuh.
struct WeightOperand {
    u32 words[PRODUCTS][2];

    __device__ __forceinline__ void set(float4 terms) {
#pragma unroll
        for (int product = 0; product < PRODUCTS; ++product) {
            const uint2 pair = operand_words<Side::weights>(terms, product);
            words[product][0] = pair.x, words[product][1] = pair.y;
        }
    }
};

// What the tensor cores would do, by shuffles.
__device__ __forceinline__ void multiply_by_lanes(float (&sums)[4], const PixelOperand &a, const WeightOperand &b) {
    const int lane = threadIdx.x % WARP_SIZE;
    const auto from = [](u32 word, int source) { return __uint_as_float(__shfl_sync(ALL_LANES, word, source)); };
#pragma unroll 1
    for (int t = 0; t < 4; ++t)
#pragma unroll
        for (int i = 0; i < 2 * PRODUCTS; ++i) {
            const float upper = from(a.words[i / 2][i % 2 * 2], lane / 4 * 4 + t);
            const float lower = from(a.words[i / 2][i % 2 * 2 + 1], lane / 4 * 4 + t);
#pragma unroll
            for (int column = 0; column < 2; ++column) {
                const float weight = from(b.words[i / 2][i % 2], (lane % 4 * 2 + column) * 4 + t);
                sums[column] = fmaf(upper, weight, sums[column]);
                sums[column + 2] = fmaf(lower, weight, sums[column + 2]);
            }
        }
}

// Adds one chunk to a warp's 16 x 8 sums. The tensor cores truncate their sums, so for the accuracy of fp32 a chunk
// starts from zero and an ordinary addition takes it over.
__device__ __forceinline__ void multiply(float (&sums)[4], const PixelOperand &a, const WeightOperand &b) {
    const auto add_products = [&](float(&to)[4]) {
#pragma unroll
        for (int i = 0; i < Product<1>::COUNT; ++i) {
            const Product<1> product(i);
            add_product(to, product.corrects, a.words[product.pixels], b.words[product.weights]);
        }
    };
    if constexpr (HOW == Method::fp16 || HOW == Method::tf32) {
        add_products(sums);
    } else {
        float part[4] = {};
        if constexpr (HOW == Method::fma)
            multiply_by_lanes(part, a, b);
        else
            add_products(part);
#pragma unroll
        for (int i = 0; i < 4; ++i)
            sums[i] += part[i];
    }
}
