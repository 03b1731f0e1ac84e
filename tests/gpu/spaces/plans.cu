// Right kernels that need something of the tuner: restored buffers, cleared sums, typed scalars, special launches.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "common.cuh"
#include "common/dependent_launch.cuh"

// The inputs are from 1.25 to 2, so a larger one is left over from an earlier launch.
__global__ void double_in_place(float *x, int n) {
    int i = thread_index();
    if (i < n && x[i] > 2)
        __trap();
    if (i < n)
        x[i] *= 2;
}

// y += a x, with each row of `a` split among `slices` threads.
__global__ void split_product(const float *a, const float *x, float *y, int columns, int slices) {
    int row = thread_index() / slices;
    float sum = 0;
    for (int k = thread_index() % slices; k < columns; k += slices)
        sum += a[row * columns + k] * x[k];
    atomicAdd(&y[row], sum);
}

template <typename T> __global__ void plus(const T *x, T *y, int n, T amount) {
    if (int i = thread_index(); i < n)
        y[i] = double(x[i]) + double(amount);
}

template <typename T> __global__ void accumulate(const T *x, T *y, int n) {
    if (int i = thread_index(); i < n)
        y[i] = double(x[i]) + double(y[i]);
}

__global__ void produce_late(const float *x, float *staged, int n) {
    start_next_launch();
    wait_cycles(20000);
    if (int i = thread_index(); i < n)
        staged[i] = x[i];
}

__global__ void consume(float *staged, float *y, int n) {
    wait_for_previous_launch();
    if (int i = thread_index(); i < n)
        y[i] = 2 * staged[i];
}

// Uses 1 KB of static shared memory and the far end of the dynamic, for blocks of 256.
__global__ void through_shared(const float *x, float *y, int n, int dynamic_floats) {
    __shared__ float fixed[256];
    extern __shared__ float dynamic[];
    int i = thread_index(), mirrored = 255 - threadIdx.x, other = blockIdx.x * 256 + mirrored;
    fixed[mirrored] = dynamic[dynamic_floats - 1 - mirrored] = other < n ? x[other] : 0;
    __syncthreads();
    if (i < n)
        y[i] = fixed[threadIdx.x] + dynamic[dynamic_floats - 1 - threadIdx.x];
}
