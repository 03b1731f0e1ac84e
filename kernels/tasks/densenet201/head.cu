// The head: batch norm, ReLU and the mean of each channel, then the classifier.
//
// WARPS   warps in a block
#include "common/dependent_launch.cuh"
#include "common/prefetch.cuh"
#include "common/warp.cuh"
#include "tasks/densenet201/norm.cuh"

constexpr int THREADS = WARPS * WARP_SIZE;

// A warp takes one chunk of one image. `means` is [image][channel].
extern "C" __global__ void __launch_bounds__(THREADS)
    average(const Quad *x, const float4 *gamma, const float4 *beta, const float4 *mean, const float4 *variance,
            float epsilon, float4 *means, int images, int pixels, int chunks) {
    const u32 job = blockIdx.x * WARPS + threadIdx.x / WARP_SIZE, image = job / chunks, chunk = job % chunks;
    const int lane = threadIdx.x % WARP_SIZE, quad = chunk * CHUNK_QUADS + lane % CHUNK_QUADS;
    const QuadNorm norm = QuadStatistics{gamma, beta, mean, variance, epsilon}.norm(quad);
    wait_for_previous_launch();
    start_next_launch();
    if (image >= images)
        return;
    x += (i64{chunk} * images + image) * pixels * CHUNK_QUADS;
    float4 sum = {};
#pragma unroll 8
    for (int i = lane; i < pixels * CHUNK_QUADS; i += WARP_SIZE)
        add_to(sum, norm.activate(widen(x[i])));
#pragma unroll
    for (int distance = WARP_SIZE / 2; distance >= CHUNK_QUADS; distance /= 2) {
        const auto other = [&](float value) { return __shfl_xor_sync(ALL_LANES, value, distance); };
        add_to(sum, make_float4(other(sum.x), other(sum.y), other(sum.z), other(sum.w)));
    }
    if (lane < CHUNK_QUADS)
        means[i64{image} * chunks * CHUNK_QUADS + quad] =
            make_float4(sum.x / pixels, sum.y / pixels, sum.z / pixels, sum.w / pixels);
}

// A block makes one logit.
extern "C" __global__ void __launch_bounds__(THREADS)
    classify(const float4 *means, const float4 *weight, const float *bias, float *y, int classes, int quads) {
    __shared__ float warp_sums[WARPS];
    const u32 image = blockIdx.x / classes, label = blockIdx.x % classes;
    weight += i64{label} * quads, means += i64{image} * quads;
    for (int quad = threadIdx.x; quad < quads; quad += THREADS)
        prefetch_l1(weight + quad);
    float sum = threadIdx.x == 0 ? __ldg(bias + label) : 0;
    wait_for_previous_launch();
#pragma unroll 4
    for (int quad = threadIdx.x; quad < quads; quad += THREADS) {
        const float4 w = __ldg(weight + quad), m = means[quad];
        sum += fmaf(w.w, m.w, fmaf(w.z, m.z, fmaf(w.y, m.y, w.x * m.x)));
    }
    sum = warp_sum(sum);
    if (threadIdx.x % WARP_SIZE == 0)
        warp_sums[threadIdx.x / WARP_SIZE] = sum;
    __syncthreads();
    if (threadIdx.x == 0) {
#pragma unroll
        for (int warp = 1; warp < WARPS; ++warp)
            sum += warp_sums[warp];
        y[blockIdx.x] = sum;
    }
}
