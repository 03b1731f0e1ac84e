// The first half of a transition: batch norm, ReLU and a 2 x 2 average. The average commutes with the 1 x 1
// convolution, which so has a quarter of the pixels left to do.
#pragma once

#include "tasks/densenet201/norm.cuh"

// The first quad, in chunk 0 of `maps`, of the square that pools to the given pixel of all images.
__device__ __forceinline__ i64 square_of(const Maps &maps, u32 pooled_pixel) {
    const u32 size = maps.size / 2;
    return maps.pixel(pooled_pixel / size / size, pooled_pixel / size % size * 2, pooled_pixel % size * 2);
}

__device__ __forceinline__ float4 pool_square(const Quad *corner, const Maps &maps, const QuadNorm &norm) {
    float4 sum = {};
#pragma unroll
    for (int i = 0; i < 4; ++i)
        add_to(sum, norm.activate(widen(corner[(i / 2 * maps.size + i % 2) * CHUNK_QUADS])));
    return make_float4(0.25f * sum.x, 0.25f * sum.y, 0.25f * sum.z, 0.25f * sum.w);
}
