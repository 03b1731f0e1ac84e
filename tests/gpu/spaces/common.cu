// Right kernels, from which the scripts also build wrong plans.
#include "common.cuh"

__global__ void scale(const float *x, float *y, int n, float factor) {
    if (int i = thread_index(); i < n)
        y[i] = factor * x[i];
}

__global__ void linger(int cycles) {
    wait_cycles(cycles);
}

// `tag` only makes two launches differ, so that the tuner times both.
__global__ void twice_slowly(int cycles, const float *x, float *y, int n, int tag) {
    if (int i = thread_index(); i < n)
        y[i] = 2 * x[i];
    wait_cycles(cycles);
}

__global__ void set_bits(unsigned *array, int index, unsigned bits) {
    if (thread_index() == 0)
        array[index] = bits;
}

template <typename T> __global__ void nudge(T *array, int index, T amount) {
    if (thread_index() == 0)
        array[index] += amount;
}
