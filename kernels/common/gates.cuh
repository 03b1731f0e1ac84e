// The gates of SiLU and Mish, each from one exponential and one reciprocal, and a logarithm. The gates err by about as
// much as the rounding of their argument.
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

// Within 4 units in the last place. The hardware's error is absolute from 1/2 to 2, so there it is 2 atanh(s), by a
// fit.
__device__ __forceinline__ float fast_log(float x) {
    const float s = (x - 1.0f) * fast_reciprocal(x + 1.0f), square = s * s, far = __logf(x);
    const float series =
        fmaf(fmaf(fmaf(0.280279815f, square, 0.279981107f), square, 0.40021795f), square, 0.666664124f);
    const float near = s * fmaf(series, square, 2.0f);
    return fabsf(x - 1.25f) < 0.75f ? near : far;
}

// Beyond 20 it rounds to 1.
__device__ __forceinline__ float tanh_softplus(float x) {
    const float power = fast_exp2(min_keeping_nan(x, 20.0f) * 1.44269504f), numerator = power * (power + 2.0f);
    return numerator * fast_reciprocal(numerator + 2.0f);
}
