// What the kernels of attention share.
//
//   OPERAND       Operand::fp16 or Operand::bf16
//   EXPONENT      turns a difference of scores into a power of 2
#pragma once

#include "common/convert.cuh"
#include "common/dependent_launch.cuh"
#include "common/gelu.cuh"

__device__ __forceinline__ float minus_infinity() {
    return __uint_as_float(0xff800000u);
}

__device__ __forceinline__ u32 pack_operands(float first, float second) {
    if constexpr (OPERAND == Operand::bf16)
        return pack_bf16(first, second);
    else
        return pack_fp16(first, second);
}

// What a row's scores are measured from: their greatest, or 0 while all are masked.
__device__ __forceinline__ float origin_of(float greatest) {
    return greatest == minus_infinity() ? 0.0f : greatest;
}

// The difference comes first: a fused multiply-add would leave the rounding of a huge score in the exponent.
__device__ __forceinline__ float weight_of(float score, float origin) {
    return fast_exp2((score - origin) * static_cast<float>(EXPONENT));
}

// A row that sees no key gets zeros. Any other has a total of at least 1.
__device__ __forceinline__ float inverse_of(float total) {
    return total == 0.0f ? 0.0f : __fdividef(1.0f, total);
}
