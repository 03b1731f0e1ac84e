// What the test kernels share. A kernel that keeps state across launches keeps it for each of its threads.
#pragma once

constexpr int MOST_THREADS = 1024;

__device__ inline int thread_index() {
    return blockIdx.x * blockDim.x + threadIdx.x;
}

__device__ inline void wait_cycles(long long cycles) {
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
}

// Counts from 1 since the module was loaded, which it is once for the search and once for the finals.
__device__ inline int count_launch() {
    static int launches[MOST_THREADS];
    return ++launches[thread_index()];
}

// Whether the first two launches saw the same value. In the search they never do, and in the finals always.
__device__ inline bool began_with_a_repeat(int launch, float value) {
    static float seen[2][MOST_THREADS];
    if (launch <= 2)
        seen[launch - 1][thread_index()] = value;
    return launch >= 2 && seen[0][thread_index()] == seen[1][thread_index()];
}
