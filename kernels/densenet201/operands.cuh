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
// With split_tf32, the operands that its products pair up: two high ones, then two low ones.
constexpr int PRODUCTS = HOW == Method::fp16 ? 1 : HOW == Method::split || HOW == Method::split_tf32 ? 4 : 2;
// The products of a phase have one operand type. The small terms come first.
constexpr int PHASES = HOW == Method::split ? 2 : 1;
constexpr int PHASE_PRODUCTS = PRODUCTS / PHASES;

template <int Phase>
constexpr Operand PHASE_TYPE = HOW == Method::fp16  ? Operand::fp16
                               : Phase + 1 < PHASES ? Operand::bf16
                                                    : Operand::tf32;

enum class Side { pixels, weights };

// The split method corrects only terms below this, the largest bf16. An infinity has nothing to restore, and in a
// correction it would meet factors of any sign and make a NaN. The tf32 products pass it on, as they do a NaN.
constexpr float CORRECTED_BELOW = 0x1.fep127f;

template <typename Function> __device__ __forceinline__ float4 each(float4 terms, Function function) {
    return make_float4(function(terms.x), function(terms.y), function(terms.z), function(terms.w));
}

// A lane's two operand words for one of the split method's corrections, from terms below CORRECTED_BELOW.
template <Side Of> __device__ __forceinline__ uint2 correction_words(float4 terms, int product) {
    if (product == (Of == Side::pixels ? 0 : 1))
        terms = each(terms, [](float term) { return term - round_tf32(term); });
    return make_uint2(pack_bf16(terms.x, terms.y), pack_bf16(terms.z, terms.w));
}

// A lane's two operand words for one product.
template <Side Of> __device__ __forceinline__ uint2 operand_words(float4 terms, int product) {
    if constexpr (HOW == Method::fp16) {
        return make_uint2(pack_fp16(terms.x, terms.y), pack_fp16(terms.z, terms.w));
    } else {
        if constexpr (HOW == Method::split) {
            if (product < PHASE_PRODUCTS)
                return correction_words<Of>(
                    each(terms, [](float term) { return fabsf(term) < CORRECTED_BELOW ? term : 0; }), product);
        }
        float2 pair = product % 2 ? make_float2(terms.z, terms.w) : make_float2(terms.x, terms.y);
        if constexpr (HOW == Method::split_tf32) {
            const float2 first = split_tf32(pair.x), second = split_tf32(pair.y);
            pair = product < 2 ? make_float2(first.x, second.x) : make_float2(first.y, second.y);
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
