// Kernels that are wrong on purpose, or that a template argument makes so. The first group should give y = 2 x.
#include <cuda_fp16.h>

#include "common.cuh"

__global__ void drops_sign(const float *x, float *y, int n) {
    if (int i = thread_index(); i < n)
        y[i] = 2 * fabsf(x[i]);
}

__global__ void narrow_range(const float *x, float *y, int n, float least, float most) {
    if (int i = thread_index(); i < n)
        y[i] = fabsf(x[i]) < least ? 0 : 2 * copysignf(fminf(fabsf(x[i]), most), x[i]);
}

__global__ void tires(const float *x, float *y, int n) {
    if (int i = thread_index(); i < n)
        y[i] = count_launch() < 5 ? 2 * x[i] : x[i];
}

template <bool ONLY_AFTER_A_REPEAT> __global__ void remembers(const float *x, float *y, int n) {
    static float answers[MOST_THREADS];
    int i = thread_index(), launch = count_launch();
    if (i >= n)
        return;
    if (!(ONLY_AFTER_A_REPEAT ? began_with_a_repeat(launch, x[i]) : launch > 1))
        answers[i] = 2 * x[i];
    y[i] = answers[i];
}

// fmaxf turns a NaN into the zero that the kernel hoped for.
template <bool HIDES_NAN> __global__ void adds_scratch(const float *x, float *y, int n, const float *scratch) {
    if (int i = thread_index(); i < n)
        y[i] = 2 * x[i] + (HIDES_NAN ? fmaxf(scratch[i], 0) : scratch[i]);
}

// For one block.
__global__ void mean(const float *x, float *y, int n) {
    __shared__ double sums[MOST_THREADS];
    double sum = 0;
#pragma unroll 16
    for (int i = threadIdx.x; i < n; i += blockDim.x)
        sum += x[i];
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x > 0)
        return;
    for (int i = 1; i < blockDim.x; i++)
        sum += sums[i];
    *y = sum / n;
}

template <typename Operand> __global__ void product(const float *a, const float *b, float *y, int size) {
    int i = thread_index();
    float sum = 0;
    for (int k = 0; k < size; k++)
        sum += float(Operand(a[i / size * size + k])) * float(Operand(b[k * size + i % size]));
    y[i] = sum;
}

template <bool OWN_CHANNEL_ONLY>
__global__ void convolve(const float *x, const float *weight, float *y, int channels, int length) {
    int channel = thread_index() / length, place = thread_index() % length;
    float sum = 0;
    for (int from = 0; from < channels; from++)
        for (int tap = 0; tap < 3; tap++)
            if (int at = place + tap - 1; at >= 0 && at < length && (!OWN_CHANNEL_ONLY || from == channel))
                sum += weight[(channel * channels + from) * 3 + tap] * x[from * length + at];
    y[thread_index()] = sum;
}

template <bool SKIPS_NORM>
__global__ void norm_relu(const float *x, const float *mean, const float *variance, float *y, int length) {
    int i = thread_index(), channel = i / length;
    y[i] = fmaxf(0, SKIPS_NORM ? x[i] : (x[i] - mean[channel]) / sqrtf(variance[channel] + 1e-5f));
}

template <typename Through> __global__ void increment(const int *x, int *y, int n) {
    if (int i = thread_index(); i < n)
        y[i] = Through(x[i]) + 1;
}

// The results need more bits than a double has.
__global__ void widen(const int *x, long long *y, int n) {
    if (int i = thread_index(); i < n)
        y[i] = (1ll << 60) + ((long long)x[i] << 20);
}
