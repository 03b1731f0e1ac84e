// Maxima and ReLUs that pass a NaN on, as PyTorch's do. fmaxf would return the other operand.
#pragma once

#include "common/convert.cuh"

__device__ __forceinline__ float max_keeping_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    float larger;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(larger) : "f"(a), "f"(b));
    return larger;
#else
    return a > b || a != a ? a : b;
#endif
}

__device__ __forceinline__ float min_keeping_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
    float smaller;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(smaller) : "f"(a), "f"(b));
    return smaller;
#else
    return a < b || a != a ? a : b;
#endif
}

__device__ __forceinline__ float relu(float x) {
    return max_keeping_nan(x, 0.0f);
}

// round_tf32(relu(x)), in one instruction on sm_90. The `.relu` forms turn a NaN into the canonical NaN.
__device__ __forceinline__ float relu_tf32(float x) {
#if __CUDA_ARCH__ >= 900
    u32 bits;
    asm("cvt.rn.relu.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return __uint_as_float(bits);
#else
    return round_tf32(relu(x));
#endif
}

// pack_fp16(relu(first), relu(second)), in one instruction from sm_80.
__device__ __forceinline__ u32 pack_relu_fp16(float first, float second) {
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("cvt.rn.relu.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
#else
    return pack_fp16(relu(first), relu(second));
#endif
}
