// The tensors of an inference batch norm, and what they come to for one channel.
#pragma once

#include "common/types.cuh"

// The mean is subtracted first. Folded into the shift, a mean of many deviations would cancel the result's digits.
struct alignas(16) ChannelNorm {
    float mean, scale, beta;

    __device__ __forceinline__ float operator()(float value) const {
        return fmaf(value - mean, scale, beta);
    }
};

struct Statistics {
    const float *gamma, *beta, *mean, *variance;
    float epsilon;

    __device__ __forceinline__ ChannelNorm norm(u32 channel) const {
        const float scale = __ldg(gamma + channel) * rsqrtf(__ldg(variance + channel) + epsilon);
        return {__ldg(mean + channel), scale, __ldg(beta + channel)};
    }
};
