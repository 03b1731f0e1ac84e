// How feature maps lie in memory: [chunk of 16 channels][image][row][column][channel]. A layer's new channels follow
// the older ones, so nothing is concatenated. Threads handle quads: four neighbouring channels of one pixel.
//
// HALF_FEATURES   features are stored as fp16, not fp32
#pragma once

#include "common/convert.cuh"

constexpr int CHUNK = 16;
constexpr int CHUNK_QUADS = CHUNK / 4;
constexpr float LARGEST_FP16 = 65504;

#if HALF_FEATURES
using Quad = uint2;

__device__ __forceinline__ float4 widen(Quad quad) {
    const float2 low = unpack_fp16(quad.x), high = unpack_fp16(quad.y);
    return make_float4(low.x, low.y, high.x, high.y);
}

__device__ __forceinline__ Quad narrow(float4 values) {
    return make_uint2(pack_fp16(values.x, values.y), pack_fp16(values.z, values.w));
}
#else
using Quad = float4;

__device__ __forceinline__ float4 widen(Quad quad) {
    return quad;
}

__device__ __forceinline__ Quad narrow(float4 values) {
    return values;
}
#endif

// The sizes of a square feature map.
struct Maps {
    int images, size;

    __device__ __forceinline__ i64 chunk_quads() const {
        return i64{images} * size * size * CHUNK_QUADS;
    }

    // The index of a pixel's first quad in chunk 0.
    __device__ __forceinline__ i64 pixel(int image, int row, int column) const {
        return ((i64{image} * size + row) * size + column) * CHUNK_QUADS;
    }

    __device__ __forceinline__ bool contains(int row, int column) const {
        return u32(row) < u32(size) && u32(column) < u32(size);
    }
};

__device__ __forceinline__ void add_to(float4 &sum, float4 term) {
    sum.x += term.x, sum.y += term.y, sum.z += term.z, sum.w += term.w;
}
