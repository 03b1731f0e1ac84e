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
