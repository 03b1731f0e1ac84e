// GELU in its exact form, x * Phi(x). The tanh form is another function.
#pragma once

__device__ __forceinline__ float gelu(float x) {
    constexpr float SQRT_HALF = 0.70710678118654752f;
    const float half = 0.5f * x;
    return fmaf(half, erff(x * SQRT_HALF), half);
}
