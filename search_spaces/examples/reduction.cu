// Sums n floats. Each block adds a strided share and writes one partial sum, so one more launch of a single block
// finishes the job, in the same order on every run. BLOCK is the threads in a block.
__device__ float warp_sum(float value) {
    for (int distance = 16; distance > 0; distance /= 2)
        value += __shfl_down_sync(0xFFFFFFFF, value, distance);
    return value;
}

__global__ void __launch_bounds__(BLOCK) block_sums(float *sums, const float *x, int n) {
    float total = 0;
    const int stride = gridDim.x * BLOCK * ITEMS;
    for (long long first = blockIdx.x * BLOCK * ITEMS + threadIdx.x; first < n; first += stride) {
#pragma unroll
        for (int item = 0; item < ITEMS; item++)
            total += first + item * BLOCK < n ? x[first + item * BLOCK] : 0.0f;
    }

    __shared__ float warp_totals[BLOCK / 32];
    total = warp_sum(total);
    if (threadIdx.x % 32 == 0)
        warp_totals[threadIdx.x / 32] = total;
    __syncthreads();
    if (threadIdx.x < 32) {
        total = warp_sum(threadIdx.x < BLOCK / 32 ? warp_totals[threadIdx.x] : 0.0f);
        if (threadIdx.x == 0)
            sums[blockIdx.x] = total;
    }
}
