// Sums and barriers among the threads of a warp or of a few warps.
#pragma once

#include "common/types.cuh"

// The sum over each aligned group of Lanes lanes, in every lane of it. The whole warp must call.
template <int Lanes = WARP_SIZE> __device__ __forceinline__ float warp_sum(float value) {
#pragma unroll
    for (int distance = Lanes / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

// This warp's index in a one-dimensional block, in a form that the compiler knows to be the same in every lane.
__device__ __forceinline__ int warp_index() {
    return __shfl_sync(ALL_LANES, threadIdx.x / WARP_SIZE, 0);
}

// A barrier among `threads` threads in whole warps. `id` is 1 to 15; __syncthreads uses 0.
__device__ __forceinline__ void named_barrier_sync(int id, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Counts towards that barrier without waiting for it.
__device__ __forceinline__ void named_barrier_arrive(int id, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
