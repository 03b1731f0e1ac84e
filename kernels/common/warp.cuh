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

// Sums `values` across the lanes that differ in the bits of Lanes. At each bit a lane hands half of its values to its
// partner and sums the other half, which takes far fewer shuffles than summing all values in all lanes.
// Calls emit(index, total) for the totals that end in this lane; values[i] stands for index first + i * Stride.
template <int Lanes, int Stride = 1, int Count, typename Emit>
__device__ __forceinline__ void sum_across_lanes(const float (&values)[Count], int first, Emit emit) {
    if constexpr (Lanes == 0) {
#pragma unroll
        for (int i = 0; i < Count; ++i)
            emit(first + i * Stride, values[i]);
    } else {
        static_assert(Count % 2 == 0);
        constexpr int BIT = Lanes & -Lanes;
        const bool odd = threadIdx.x & BIT;
        float kept[Count / 2];
#pragma unroll
        for (int i = 0; i < Count / 2; ++i) {
            const float left = values[2 * i], right = values[2 * i + 1];
            kept[i] = (odd ? right : left) + __shfl_xor_sync(ALL_LANES, odd ? left : right, BIT);
        }
        sum_across_lanes<Lanes - BIT, 2 * Stride>(kept, first + odd * Stride, emit);
    }
}

// The sum of the warp's counts, in every lane. The whole warp must call.
__device__ __forceinline__ int warp_count(int count) {
#if __CUDA_ARCH__ >= 800
    return __reduce_add_sync(ALL_LANES, count);
#else
#pragma unroll
    for (int distance = WARP_SIZE / 2; distance > 0; distance /= 2)
        count += __shfl_xor_sync(ALL_LANES, count, distance);
    return count;
#endif
}

// The largest of the warp's values, in every lane. The whole warp must call.
__device__ __forceinline__ u32 warp_max(u32 value) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(ALL_LANES, value);
#else
#pragma unroll
    for (int distance = WARP_SIZE / 2; distance > 0; distance /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
#endif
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
