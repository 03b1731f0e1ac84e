// Merges the blocks' moments of one channel in each block, and writes the two rows that follow the pixels.
// A partial is a count, a mean and the sum of the squared distances from it. In double, raw sums lose nothing that
// matters to a float.
#pragma once

#include "common/dependent_launch.cuh"
#include "common/types.cuh"

__device__ __forceinline__ void add_across_warp(double (&sums)[2]) {
#pragma unroll
    for (int distance = WARP_SIZE / 2; distance > 0; distance /= 2) {
        for (double &sum : sums)
            sum += __shfl_xor_sync(ALL_LANES, sum, distance);
    }
}

// `rows` is the first of the two, and `pitch` the distance to the second.
extern "C" __global__ void merge_moments(const float4 *partials, int parts, double share, float *rows, int pitch) {
    __shared__ double of_warps[WARP_SIZE][2];
    const float4 *own = partials + i64{blockIdx.x} * parts;
    const unsigned warps = blockDim.x / WARP_SIZE, lane = threadIdx.x % WARP_SIZE;
    start_next_launch();
    wait_for_previous_launch();

    double sums[2] = {};
    for (int first = threadIdx.x; first < parts; first += 4 * blockDim.x) {
        float4 batch[4];
#pragma unroll
        for (int i = 0; i < 4; ++i)
            batch[i] = first + i * int(blockDim.x) < parts ? own[first + i * blockDim.x] : make_float4(0, 0, 0, 0);
#pragma unroll
        for (const float4 &part : batch) {
            const double total = double{part.x} * part.y;
            sums[0] += total, sums[1] += part.z + total * part.y;
        }
    }
    add_across_warp(sums);
    if (warps > 1) {
        if (lane == 0)
            of_warps[threadIdx.x / WARP_SIZE][0] = sums[0], of_warps[threadIdx.x / WARP_SIZE][1] = sums[1];
        __syncthreads();
        sums[0] = lane < warps ? of_warps[lane][0] : 0, sums[1] = lane < warps ? of_warps[lane][1] : 0;
        add_across_warp(sums);
    }
    if (threadIdx.x == 0) {
        const double mean = sums[0] * share, variance = sums[1] * share - mean * mean;
        rows[blockIdx.x] = mean, rows[pitch + blockIdx.x] = variance < 0 ? 0 : variance;
    }
}
