// The tensors of an inference batch norm, and their folding into one multiply-add.
#pragma once

#include "common/types.cuh"

struct Statistics {
    const float *gamma, *beta, *mean, *variance;
    float epsilon;

    // Returns (scale, shift).
    __device__ __forceinline__ float2 fold(u32 channel) const {
        const float scale = __ldg(gamma + channel) * rsqrtf(__ldg(variance + channel) + epsilon);
        return make_float2(scale, fmaf(-__ldg(mean + channel), scale, __ldg(beta + channel)));
    }
};
