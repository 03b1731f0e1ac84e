// Arithmetic on the pairs of fp16 numbers that pack_fp16 makes. Each result is rounded once, to nearest.
#pragma once

#include "common/relu.cuh"

__device__ __forceinline__ u32 fma_fp16(u32 a, u32 b, u32 c) {
    u32 pair;
    asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
}

// relu(a * b + c), which passes a NaN on.
__device__ __forceinline__ u32 fma_relu_fp16(u32 a, u32 b, u32 c) {
#if __CUDA_ARCH__ >= 800
    u32 pair;
    asm("fma.rn.relu.f16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(c));
    return pair;
#else
    const float2 values = unpack_fp16(fma_fp16(a, b, c));
    return pack_fp16(relu(values.x), relu(values.y));
#endif
}
