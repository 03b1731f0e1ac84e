// Batch norm and ReLU on quads. The mean is subtracted first: folded into a shift, a large one would cancel the result.
#pragma once

#include "batch_norm/statistics.cuh"
#include "common/fp16_pairs.cuh"
#include "tasks/densenet201/features.cuh"

struct QuadNorm {
    float4 mean, scale, beta;

    __device__ __forceinline__ float4 apply(float4 x) const {
        return make_float4(ChannelNorm{mean.x, scale.x, beta.x}(x.x), ChannelNorm{mean.y, scale.y, beta.y}(x.y),
                           ChannelNorm{mean.z, scale.z, beta.z}(x.z), ChannelNorm{mean.w, scale.w, beta.w}(x.w));
    }

    // Batch norm, then ReLU.
    __device__ __forceinline__ float4 activate(float4 x) const {
        x = apply(x);
        return make_float4(relu(x.x), relu(x.y), relu(x.z), relu(x.w));
    }
};

// The tensors of a batch norm, by quads.
struct QuadStatistics {
    const float4 *gamma, *beta, *mean, *variance;
    float epsilon;

    __device__ __forceinline__ QuadNorm norm(int quad) const {
        const float4 g = __ldg(gamma + quad), v = __ldg(variance + quad);
        const float4 scale = make_float4(g.x * rsqrtf(v.x + epsilon), g.y * rsqrtf(v.y + epsilon),
                                         g.z * rsqrtf(v.z + epsilon), g.w * rsqrtf(v.w + epsilon));
        return {__ldg(mean + quad), scale, __ldg(beta + quad)};
    }
};

// One channel's batch norm as (x * power + offset) * rest + residue, in terms that suit fp16 whatever the statistics.
// The first multiply-add measures x from the nearest point to the result's zero that fp16 can name, so the second
// cancels nothing. `power` is a power of two that takes up the range of the scale, which alone might not fit.
// Where one step of x near that zero is itself beyond fp16, the results may all be NaN.
struct CentredNorm {
    float power, offset, rest, residue;

    __device__ __forceinline__ explicit CentredNorm(ChannelNorm norm) {
        constexpr float LEAST_POWER = 0x1p-24f, GREATEST_POWER = 0x1p15f, LEAST_NORMAL = 0x1p-14f;
        constexpr u32 EXPONENT_BITS = 0x7f800000;
        // With a smaller scale x hardly counts, and the zero may be anywhere.
        const bool has_zero = fabsf(norm.scale) >= LEAST_POWER * LEAST_NORMAL;
        const float zero = has_zero ? norm.mean - __fdividef(norm.beta, norm.scale) : 0;
        const float room = fminf(fmaxf(__fdividef(GREATEST_POWER, fabsf(zero)), 1), GREATEST_POWER);
        power = __uint_as_float(__float_as_uint(fminf(fmaxf(fabsf(norm.scale), LEAST_POWER), room)) & EXPONENT_BITS);
        offset = unpack_fp16(pack_fp16(fminf(fmaxf(-zero * power, -LARGEST_FP16), LARGEST_FP16), 0)).x;
        rest = __fdividef(norm.scale, power);
        // Minus infinity would turn an overflow of the product into a zero. A NaN stays.
        residue = max_keeping_nan(fmaf(-rest, fmaf(norm.mean, power, offset), norm.beta), -LARGEST_FP16);
    }
};

// Batch norm and ReLU of two channels in fp16, with two instructions.
struct alignas(16) PairNorm {
    u32 power, offset, rest, residue;

    static __device__ __forceinline__ PairNorm of(ChannelNorm first, ChannelNorm second) {
        const CentredNorm a(first), b(second);
        return {pack_fp16(a.power, b.power), pack_fp16(a.offset, b.offset), pack_fp16(a.rest, b.rest),
                pack_fp16(a.residue, b.residue)};
    }

    __device__ __forceinline__ u32 activate(u32 x) const {
        return fma_relu_fp16(fma_fp16(x, power, offset), rest, residue);
    }
};

struct HalfQuadNorm {
    PairNorm low, high;

    static __device__ __forceinline__ HalfQuadNorm of(const QuadNorm &norm) {
        const auto &[mean, scale, beta] = norm;
        return {PairNorm::of({mean.x, scale.x, beta.x}, {mean.y, scale.y, beta.y}),
                PairNorm::of({mean.z, scale.z, beta.z}, {mean.w, scale.w, beta.w})};
    }

    __device__ __forceinline__ uint2 activate(uint2 x) const {
        return make_uint2(low.activate(x.x), high.activate(x.y));
    }
};
