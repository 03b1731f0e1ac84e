// Softplus and the gates of SiLU and Mish, each from one exponential and one reciprocal. They err by about as much as
// the rounding of their argument. Softplus shares its series with a logarithm.
#pragma once

#include "common/gelu.cuh"
#include "common/relu.cuh"

// Within 1 unit in the last place; a subnormal result becomes zero.
__device__ __forceinline__ float fast_reciprocal(float x) {
    float reciprocal;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(reciprocal) : "f"(x));
    return reciprocal;
}

__device__ __forceinline__ float fast_sigmoid(float x) {
    return fast_reciprocal(1.0f + fast_exp2(x * -1.44269504f));
}

// The logarithm of (1 + s) / (1 - s), for s within 1/3 of zero. The polynomial is a fit, within 1e-8 before rounding.
__device__ __forceinline__ float twice_atanh(float s) {
    const float square = s * s;
    return s *
           (2.0f + square * (0.666664124f + square * (0.40021795f + square * (0.279981107f + square * 0.280279815f))));
}

// Within 4 units in the last place. From 1/2 to 2 the hardware's error is absolute, and so too large.
__device__ __forceinline__ float fast_log(float x) {
    const float near = twice_atanh((x - 1.0f) * fast_reciprocal(x + 1.0f)), far = __logf(x);
    return fabsf(x - 1.25f) < 0.75f ? near : far;
}

__device__ __forceinline__ float fast_softplus(float x) {
    const float power = fast_exp2(fabsf(x) * -1.44269504f);
    return fmaxf(x, 0.0f) + twice_atanh(power * fast_reciprocal(power + 2.0f));
}

// Beyond 20 it rounds to 1.
__device__ __forceinline__ float tanh_softplus(float x) {
    const float power = fast_exp2(min_keeping_nan(x, 20.0f) * 1.44269504f), numerator = power * (power + 2.0f);
    return numerator * fast_reciprocal(numerator + 2.0f);
}
