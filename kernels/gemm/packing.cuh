// How values become the Hopper core's operands. OPERAND and PARTS are as in pack.cu.
#pragma once

#include "common/convert.cuh"
#include "gemm/row_scale.cuh"

constexpr bool FP16 = Operand::OPERAND == Operand::fp16;
constexpr int VALUE_BYTES = Operand::OPERAND == Operand::tf32 ? 4 : 2;

// Scaled values lie below 2^(TOP + 1).
constexpr int TOP = 14;
// Below this, a scaled value or its low part is subnormal in fp16, and may be off by 2^-25.
constexpr float LEAST_EXACT = PARTS == 2 ? 0x1p-3f : 0x1p-14f;
// That error times the other operand's largest value, over one rounding of the method.
constexpr float LEAST_SUM_PER_UNDERFLOW = 0x1p-25f * (2 << TOP) / (PARTS == 2 ? 0x1p-21f : 0x1p-12f);
// Undoing a scale of more than 2^75 either way could overflow or underflow halfway, so such a row is always redone.
constexpr int MAX_EXPONENT = 75;
constexpr u32 INFINITY_BITS = 0x7f800000;

__device__ __forceinline__ float power_of_two(int exponent) {
    return __uint_as_float((exponent + 127) << 23);
}

// Stores the group rounded to the operand type, and returns what the rounding left over.
template <bool HighPart> __device__ __forceinline__ float4 store_rounded(u8 *to, float4 group) {
    float4 rounded;
    if constexpr (FP16) {
        const uint2 pairs = make_uint2(pack_fp16(group.x, group.y), pack_fp16(group.z, group.w));
        const float2 first = unpack_fp16(pairs.x), second = unpack_fp16(pairs.y);
        rounded = make_float4(first.x, first.y, second.x, second.y);
        *reinterpret_cast<uint2 *>(to) = pairs;
    } else if constexpr (Operand::OPERAND == Operand::bf16) {
        rounded = group; // it is never split
        *reinterpret_cast<uint2 *>(to) = make_uint2(pack_bf16(group.x, group.y), pack_bf16(group.z, group.w));
    } else {
        const auto round = [](float value) { return HighPart ? split_tf32(value).x : round_tf32(value); };
        rounded = make_float4(round(group.x), round(group.y), round(group.z), round(group.w));
        *reinterpret_cast<float4 *>(to) = rounded;
    }
    return make_float4(group.x - rounded.x, group.y - rounded.y, group.z - rounded.z, group.w - rounded.w);
}

// The power of two for a row whose largest magnitude is known.
struct Scaling {
    float scale, inverse;
    RowScale untouched; // the row's, before any underflow is counted

    __device__ __forceinline__ explicit Scaling(float largest) {
        const int wanted = SCALED && largest > 0.0f ? TOP + 127 - static_cast<int>(__float_as_uint(largest) >> 23) : 0;
        const int exponent = max(-MAX_EXPONENT, min(wanted, MAX_EXPONENT));
        scale = power_of_two(exponent), inverse = power_of_two(-exponent);
        untouched = {largest > 0.0f ? inverse : 0.0f, exponent == wanted ? 0.0f : __uint_as_float(INFINITY_BITS)};
    }
};
