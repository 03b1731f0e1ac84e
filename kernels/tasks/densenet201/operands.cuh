// How a sum over one chunk of 16 terms becomes tensor-core products. Pixels are the products' rows and output channels
// their columns. Lane t of each group of four supplies terms 4t to 4t + 3, on both sides.
//
// METHOD   fp16         one product
//          tf32         two products
//          split        two tf32 products of the rounded operands, and two bf16 products that restore what each side's
//                       rounding lost. A term is within about 2^-20, as much as fp32 loses in a dense layer's long sums
//          split_tf32   a high and a low tf32 part, in six products. For the shorter sums of the stem and transitions
//          fma          fp32 multiply-adds, for GPUs that have no tf32
#pragma once

#include "common/convert.cuh"
#include "common/mma.cuh"

enum class Method { fp16, tf32, split, split_tf32, fma };
constexpr Method HOW = Method::METHOD;
constexpr bool SPLITS = HOW == Method::split || HOW == Method::split_tf32;
// The operands that each side has for a chunk. Where terms are split, those of the corrections come first.
constexpr int PRODUCTS = HOW == Method::fp16 ? 1 : SPLITS ? 4 : 2;
constexpr int CORRECTIONS = SPLITS ? 2 : 0;

constexpr Operand MAIN_TYPE = HOW == Method::fp16 ? Operand::fp16 : Operand::tf32;
constexpr Operand CORRECTION_TYPE = HOW == Method::split ? Operand::bf16 : MAIN_TYPE;

// One of a chunk's products with Rows rows of a filter. The tensor cores truncate each sum, so the corrections come
// first, while it is small.
template <int Rows> struct Product {
    static constexpr int ROW_CORRECTIONS = HOW == Method::split_tf32 ? 2 * CORRECTIONS : CORRECTIONS;
    static constexpr int ROW_MAINS = PRODUCTS - CORRECTIONS;
    static constexpr int COUNT = Rows * (ROW_CORRECTIONS + ROW_MAINS);

    bool corrects;
    int row;
    int pixels, weights; // which operand of each side

    __device__ __forceinline__ explicit Product(int index) : corrects(index < Rows * ROW_CORRECTIONS) {
        row = index % Rows;
        pixels = weights = index / Rows - ROW_CORRECTIONS + CORRECTIONS;
        if (corrects && HOW == Method::split_tf32) {
            pixels = index / Rows;
            weights = (pixels + CORRECTIONS) % PRODUCTS;
        }
    }
};

// Adds a product to a warp's 16 x 8 sums.
__device__ __forceinline__ void add_product(float (&sums)[4], bool corrects, const u32 (&a)[4], const u32 (&b)[2]) {
    if (corrects)
        mma_sync<CORRECTION_TYPE>(sums, a, b);
    else
        mma_sync<MAIN_TYPE>(sums, a, b);
}

enum class Side { pixels, weights };

// The split method corrects only terms below this, the largest bf16. An infinity has nothing to restore, and in a
// correction it would meet factors of any sign and make a NaN. The tf32 products pass it on, as they do a NaN.
constexpr float CORRECTED_BELOW = 0x1.fep127f;

template <typename Function> __device__ __forceinline__ float4 each(float4 terms, Function function) {
    return make_float4(function(terms.x), function(terms.y), function(terms.z), function(terms.w));
}

// Truncation shrinks a chunk's sum, by about 2^-23 of it on the whole where the terms have both signs and 2^-22 where
// they have one. Unlike rounding, that adds up from layer to layer, so the weights' corrections make up for the mean.
constexpr float TRUNCATION_BIAS = 0x1.8p-23f;

// A lane's two operand words for one of the split method's corrections, from terms below CORRECTED_BELOW.
template <Side Of> __device__ __forceinline__ uint2 correction_words(float4 terms, int product) {
    if (product == (Of == Side::pixels ? 0 : 1))
        terms = each(terms, [](float term) {
            const float lost = term - round_tf32(term);
            return Of == Side::weights ? fmaf(term, TRUNCATION_BIAS, lost) : lost;
        });
    return make_uint2(pack_bf16(terms.x, terms.y), pack_bf16(terms.z, terms.w));
}

// A lane's two operand words for one product.
template <Side Of> __device__ __forceinline__ uint2 operand_words(float4 terms, int product) {
    if constexpr (HOW == Method::fp16) {
        return make_uint2(pack_fp16(terms.x, terms.y), pack_fp16(terms.z, terms.w));
    } else {
        if constexpr (HOW == Method::split) {
            if (product < CORRECTIONS)
                return correction_words<Of>(
                    each(terms, [](float term) { return fabsf(term) < CORRECTED_BELOW ? term : 0; }), product);
        }
        float2 pair = product % 2 ? make_float2(terms.z, terms.w) : make_float2(terms.x, terms.y);
        if constexpr (HOW == Method::split_tf32) {
            const float2 first = split_tf32(pair.x), second = split_tf32(pair.y);
            pair = product < CORRECTIONS ? make_float2(first.y, second.y) : make_float2(first.x, second.x);
        } else if constexpr (HOW != Method::fma) {
            pair = make_float2(round_tf32(pair.x), round_tf32(pair.y));
        }
        return make_uint2(__float_as_uint(pair.x), __float_as_uint(pair.y));
    }
}

// The output channel that a column stands for. In this order a lane's sums of two groups of eight columns are a quad.
__device__ __forceinline__ constexpr int column_channel(int column) {
    return column / 16 * 16 + column % 8 / 2 * 4 + column / 8 % 2 * 2 + column % 2;
}
