// Conversions from fp32 to the tensor cores' operand types. All round to nearest; the tensor cores would truncate.
#pragma once

#include "common/types.cuh"

// Keeps 10 bits of the fraction. Needs sm_80; sm_90 adds the form that rounds ties to even in one instruction.
__device__ __forceinline__ float round_tf32(float value) {
    u32 bits;
#if __CUDA_ARCH__ >= 900
    asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
    return __uint_as_float(bits);
}

// `value`, or `limit` with its sign where that is smaller. NaN stays NaN.
__device__ __forceinline__ float limit_magnitude(float value, float limit) {
#if __CUDA_ARCH__ >= 860
    asm("min.NaN.xorsign.abs.f32 %0, %0, %1;" : "+f"(value) : "f"(limit));
    return value;
#else
    return fabsf(value) > limit ? copysignf(limit, value) : value;
#endif
}

// A tf32 number and the rest. The first is never infinite, so the largest floats do not round up to infinity, and the
// three products of two split values add up to the infinity that theirs would be, not to NaN.
__device__ __forceinline__ float2 split_tf32(float value) {
    constexpr float LARGEST_TF32 = 0x1.ffcp127f;
    const float high = round_tf32(limit_magnitude(value, LARGEST_TF32));
    return make_float2(high, value - high);
}

// Two fp16 numbers in one register, `first` in the low half and so at the lower address.
__device__ __forceinline__ u32 pack_fp16(float first, float second) {
    u32 pair;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#else
    asm("{ .reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b}; }"
        : "=r"(pair)
        : "f"(first), "f"(second));
#endif
    return pair;
}

__device__ __forceinline__ float2 unpack_fp16(u32 pair) {
    float2 values;
    asm("{ .reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
        : "=f"(values.x), "=f"(values.y)
        : "r"(pair));
    return values;
}

// As pack_fp16, for bf16. Needs sm_80.
__device__ __forceinline__ u32 pack_bf16(float first, float second) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
}
