// fp32 values as fp16 operands: scaled by a power of two so that the largest fits, then rounded to one part (tf32's
// accuracy) or split into a high and a low part (fp32's).
#pragma once

#include "common/relu.cuh"
#include "common/warp.cuh"

struct Scale {
    float up, down;

    // Takes magnitudes up to `largest` to below 2^15. After that, fp16 holds no bit below 2^-24.
    __device__ __forceinline__ explicit Scale(float largest) {
        constexpr u32 TOP = 14, BIAS = 127, FRACTION_BITS = 23;
        const u32 exponent = max(__float_as_uint(largest) >> FRACTION_BITS, TOP + 1) - TOP;
        up = __uint_as_float((2 * BIAS - exponent) << FRACTION_BITS);
        down = __uint_as_float(exponent << FRACTION_BITS);
    }
};

// Two scaled values. `parts[0]` is the high part.
template <int Parts> struct Word {
    u32 parts[Parts];

    __device__ __forceinline__ Word(float first, float second) {
        parts[0] = pack_fp16(first, second);
        if constexpr (Parts == 2) {
            const float2 high = unpack_fp16(parts[0]);
            parts[1] = pack_fp16(first - high.x, second - high.y);
        }
    }
};

// This and warp_largest pass a NaN on.
__device__ __forceinline__ float largest_magnitude(float largest, float value) {
    return max_keeping_nan(largest, fabsf(value));
}

__device__ __forceinline__ float largest_magnitude(float largest, float4 quad) {
    return max_keeping_nan(largest_magnitude(largest_magnitude(largest, quad.x), quad.y),
                           largest_magnitude(fabsf(quad.z), quad.w));
}

// The largest of the warp's values, none of which is negative, in every lane.
__device__ __forceinline__ float warp_largest(float magnitude) {
    return __uint_as_float(warp_max(__float_as_uint(magnitude)));
}
