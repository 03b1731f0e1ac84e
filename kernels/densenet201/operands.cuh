// How a sum over one chunk of 16 terms becomes tensor-core products. Pixels are the products' rows and output channels
// their columns. Lane t of each group of four supplies terms 4t to 4t + 3, on both sides.
//
// METHOD   fp16    one product
//          tf32    two products
//          split   two tf32 products of the rounded operands, and two bf16 products that restore what each side's
//                  rounding lost. That is 2^-11 of the whole, so bf16 is precise enough, and it has fp32's range
//          fma     fp32 multiply-adds, for GPUs that have no tf32
#pragma once

#include "common/convert.cuh"
#include "common/mma.cuh"

enum class Method { fp16, tf32, split, fma };
constexpr Method HOW = Method::METHOD;
constexpr int PRODUCTS = HOW == Method::fp16 ? 1 : HOW == Method::split ? 4 : 2;
// The products of a phase have one operand type. The small terms come first.
constexpr int PHASES = HOW == Method::split ? 2 : 1;
constexpr int PHASE_PRODUCTS = PRODUCTS / PHASES;

template <int Phase>
constexpr Operand PHASE_TYPE = HOW == Method::fp16  ? Operand::fp16
                               : Phase + 1 < PHASES ? Operand::bf16
                                                    : Operand::tf32;

enum class Side { pixels, weights };

// A lane's two operand words for one product.
template <Side Of> __device__ __forceinline__ uint2 operand_words(float4 terms, int product) {
    if constexpr (HOW == Method::fp16) {
        return make_uint2(pack_fp16(terms.x, terms.y), pack_fp16(terms.z, terms.w));
    } else {
        if constexpr (HOW == Method::split) {
            if (product == (Of == Side::pixels ? 0 : 1))
                terms = make_float4(terms.x - round_tf32(terms.x), terms.y - round_tf32(terms.y),
                                    terms.z - round_tf32(terms.z), terms.w - round_tf32(terms.w));
            if (product < PHASE_PRODUCTS)
                return make_uint2(pack_bf16(terms.x, terms.y), pack_bf16(terms.z, terms.w));
        }
        float2 pair = product % 2 ? make_float2(terms.z, terms.w) : make_float2(terms.x, terms.y);
        if constexpr (HOW != Method::fma)
            pair = make_float2(round_tf32(pair.x), round_tf32(pair.y));
        return make_uint2(__float_as_uint(pair.x), __float_as_uint(pair.y));
    }
}

// The output channel that a column stands for. In this order a lane's sums of two groups of eight columns are a quad.
__device__ __forceinline__ constexpr int column_channel(int column) {
    return column / 16 * 16 + column % 8 / 2 * 4 + column / 8 % 2 * 2 + column % 2;
}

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
    if constexpr (HOW == Method::fp16 || HOW == Method::tf32) {
#pragma unroll
        for (int product = 0; product < PRODUCTS; ++product)
            mma_sync<PHASE_TYPE<0>>(sums, a.words[product], b.words[product]);
    } else {
        float part[4] = {};
        if constexpr (HOW == Method::fma) {
            multiply_by_lanes(part, a, b);
        } else {
#pragma unroll
            for (int product = 0; product < PHASE_PRODUCTS; ++product)
                mma_sync<PHASE_TYPE<0>>(part, a.words[product], b.words[product]);
#pragma unroll
            for (int product = PHASE_PRODUCTS; product < PRODUCTS; ++product)
                mma_sync<PHASE_TYPE<1>>(part, a.words[product], b.words[product]);
        }
#pragma unroll
        for (int i = 0; i < 4; ++i)
            sums[i] += part[i];
    }
}
