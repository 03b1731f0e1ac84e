// Sums of rows, in a file as people write them: with CUB, the standard library and a host function that launches.
#include <cub/block/block_load.cuh>
#include <cub/block/block_reduce.cuh>
#include <iostream>
#include <vector>

template <int Threads, int Items> __device__ void sum_row(const float *matrix, float *sums, int columns) {
    using Load = cub::BlockLoad<float, Threads, Items, cub::BLOCK_LOAD_WARP_TRANSPOSE>;
    using Reduce = cub::BlockReduce<float, Threads>;
    __shared__ typename Load::TempStorage loading;
    __shared__ typename Reduce::TempStorage reducing;
    float partial[Items] = {};
    for (int first = 0; first < columns; first += Threads * Items) {
        float items[Items];
        Load(loading).Load(matrix + size_t(blockIdx.x) * columns + first, items, columns - first, 0.0f);
        __syncthreads();
        for (int i = 0; i < Items; i++)
            partial[i] += items[i];
    }
    const float sum = Reduce(reducing).Sum(partial);
    if (threadIdx.x == 0)
        sums[blockIdx.x] = sum;
}

template <int Threads, int Items> __global__ void by_template(const float *matrix, float *sums, int columns) {
    sum_row<Threads, Items>(matrix, sums, columns);
}

#ifndef THREADS
#define THREADS 128
#endif
#ifndef ITEMS
#define ITEMS 4
#endif

__global__ void by_macro(const float *matrix, float *sums, int columns) {
    sum_row<THREADS, ITEMS>(matrix, sums, columns);
}

// What Kernel Tuner calls, for a time in milliseconds. With no rows it needs no GPU.
extern "C" float run(int rows, int columns) {
    std::vector<float> sums(rows);
    float *memory = nullptr;
    if (rows && cudaMallocManaged(&memory, sizeof(float) * rows * (columns + 1)) == cudaSuccess) {
        by_macro<<<rows, THREADS>>>(memory + rows, memory, columns);
        cudaMemcpy(sums.data(), memory, sizeof(float) * rows, cudaMemcpyDefault);
        std::cout << sums[0] << '\n';
        cudaFree(memory);
    }
    return 1;
}
