// How a block finishes and stores pixels whose channels are last, and measures them for a batch norm. A thread keeps to
// one vector of channels.
//
//   WIDTH          channels in a vector
//   WITH_MOMENTS   each block leaves the moments of its pixels in `partials`, for merge_moments.cuh
#pragma once

#include "common/prefetch.cuh"
#include "common/types.cuh"

// Fetches tensors that have a value for each channel, so that the first thread to need one does not wait for memory.
template <class... T> __device__ __forceinline__ void prefetch_channels(int channels, const T *...tensors) {
    [[maybe_unused]] const auto fetch = [&](auto *tensor) {
        constexpr int STEP = L2_FETCH_BYTES / sizeof(*tensor);
        for (int channel = threadIdx.x * STEP; channel < channels; channel += blockDim.x * STEP)
            prefetch_l2(tensor + channel);
    };
    if (blockIdx.x == 0)
        (fetch(tensors), ...);
}

// Sums are of the distances from a thread's first value, so that a mean far from zero cancels nothing.
struct Results {
    float pivot[WIDTH] = {}, sum[WIDTH] = {}, squares[WIDTH] = {};
    int count = 0;

    // A negative pixel is left out. All loads come before the first store, which none of them could overtake.
    template <int Rows>
    __device__ __forceinline__ void put(const fused::Functors &region, const int (&pixels)[Rows], int channel,
                                        float (&values)[Rows][WIDTH]) {
#pragma unroll
        for (int row = 0; row < Rows; ++row) {
#if WITH_MOMENTS
            region.finish(max(pixels[row], 0), channel, values[row], values[row]);
#else
            region.finish(max(pixels[row], 0), channel, values[row]);
#endif
        }
#pragma unroll
        for (int row = 0; row < Rows; ++row) {
            if (pixels[row] < 0)
                continue;
            region.store(pixels[row], channel, values[row]);
#pragma unroll
            for (int i = 0; i < (WITH_MOMENTS ? WIDTH : 0); ++i) {
                pivot[i] = count ? pivot[i] : values[row][i];
                const float distance = values[row][i] - pivot[i];
                sum[i] += distance, squares[i] += distance * distance;
            }
            ++count;
        }
    }

    // Every thread calls this. Thread t has vector t % Lanes of the block's channels, of which `channels` exist.
    // `partials` is the block's place for its first channel, and the next is `parts` further.
    template <int Threads, int Lanes>
    __device__ __forceinline__ void publish(float4 *shared, float4 *partials, int parts, int channels) const {
        const float share = count ? __fdividef(1, count) : 0;
#pragma unroll
        for (int i = 0; i < WIDTH; ++i) {
            const float offset = sum[i] * share;
            shared[i * (Threads + 1) + threadIdx.x] =
                make_float4(count, pivot[i] + offset, squares[i] - sum[i] * offset, 0);
        }
        __syncthreads();
        const int channel = threadIdx.x;
        if (channel >= min(channels, Lanes * WIDTH))
            return;
        const float4 *own = shared + channel % WIDTH * (Threads + 1) + channel / WIDTH;
        float weight = 0, total = 0, spread = 0;
#pragma unroll 16
        for (int thread = 0; thread < Threads; thread += Lanes)
            weight += own[thread].x, total += own[thread].x * own[thread].y;
        const float mean = weight > 0 ? __fdividef(total, weight) : 0;
#pragma unroll 16
        for (int thread = 0; thread < Threads; thread += Lanes) {
            const float4 part = own[thread];
            spread += part.z + part.x * (part.y - mean) * (part.y - mean);
        }
        partials[i64{channel} * parts] = make_float4(weight, mean, spread, 0);
    }
};
