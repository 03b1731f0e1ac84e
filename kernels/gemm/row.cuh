// One row of a matrix, shared out among a block of Threads threads in groups of four floats, for kernels that pass
// over a row twice. Each thread keeps its first Items groups in registers; the rest of a longer row is read again.
#pragma once

#include "common/types.cuh"

// Four floats from row[at], zero beyond `length`. Aligned promises that 4 divides `length` and the row's offset.
// Streaming marks data that is read once, so that the caches drop it first.
template <bool Aligned, bool Streaming = false>
__device__ __forceinline__ float4 load_group(const float *row, int at, int length) {
    if constexpr (Aligned) {
        const float4 *group = reinterpret_cast<const float4 *>(row + at);
        return at >= length ? make_float4(0.0f, 0.0f, 0.0f, 0.0f) : Streaming ? __ldcs(group) : *group;
    } else {
        const auto element = [&](int i) { return at + i < length ? row[at + i] : 0.0f; };
        return make_float4(element(0), element(1), element(2), element(3));
    }
}

template <bool Aligned> __device__ __forceinline__ void store_group(float *row, int at, int length, float4 group) {
    if constexpr (Aligned) {
        if (at < length)
            *reinterpret_cast<float4 *>(row + at) = group;
    } else {
        const float values[] = {group.x, group.y, group.z, group.w};
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (at + i < length)
                row[at + i] = values[i];
    }
}

__device__ __forceinline__ float4 operator+(float4 a, float4 b) {
    return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

template <int Threads, int Items, bool Aligned, bool Streaming> struct CachedRow {
    const float *row;
    int length;
    float4 head[Items];

    __device__ __forceinline__ CachedRow(const float *row, int length) : row(row), length(length) {
#pragma unroll
        for (int item = 0; item < Items; ++item)
            head[item] = load_group<Aligned, Streaming>(row, 4 * (item * Threads + threadIdx.x), length);
    }

    // Calls visit(at, group) for this thread's groups up to `extent` at least. Those beyond the row are zero.
    template <typename Visit> __device__ __forceinline__ void for_each(int extent, Visit visit) const {
#pragma unroll
        for (int item = 0; item < Items; ++item)
            visit(4 * (item * Threads + threadIdx.x), head[item]);
#pragma unroll 2
        for (int at = 4 * (Items * Threads + threadIdx.x); at < extent; at += 4 * Threads)
            visit(at, load_group<Aligned>(row, at, length));
    }
};

// Combines one value from each thread, in a fixed order, and returns the result to all. A kernel may call it
// once for each Combine.
template <int Threads, typename Combine> __device__ __forceinline__ float block_reduce(float value, Combine combine) {
    constexpr int WARPS = Threads / WARP_SIZE;
    __shared__ float of_warp[WARPS];
#pragma unroll
    for (int distance = WARP_SIZE / 2; distance > 0; distance /= 2)
        value = combine(value, __shfl_xor_sync(ALL_LANES, value, distance));
    if (threadIdx.x % WARP_SIZE == 0)
        of_warp[threadIdx.x / WARP_SIZE] = value;
    __syncthreads();
    value = of_warp[0];
#pragma unroll
    for (int warp = 1; warp < WARPS; ++warp)
        value = combine(value, of_warp[warp]);
    return value;
}

template <int Threads> __device__ __forceinline__ float block_sum(float value) {
    return block_reduce<Threads>(value, [](float a, float b) { return a + b; });
}
