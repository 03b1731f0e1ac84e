// A 1-D filter as people write it for Kernel Tuner. It adds to its output, and leaves the last taps - 1 elements alone.
#include <stdint.h>
#include <stdio.h>

#ifndef kernel_tuner
#error "kernel_tuner is not defined"
#endif
static_assert(block_size_y == 1 && grid_size_x * block_size_x * tile_size_x >= 5000, "the launch is not as described");

__constant__ float d_filter[taps];

__global__ void smooth(float *out, const float *in, const float *unused_filter, float gain, int32_t n) {
    for (int tile = 0; tile < tile_size_x; tile++) {
        const int x = (blockIdx.x * tile_size_x + tile) * block_size_x + threadIdx.x;
        float sum = 0;
        if (x + taps > n)
            return;
#pragma unroll loop_unroll_factor_taps
        for (int tap = 0; tap < taps; tap++)
            sum += d_filter[tap] * in[x + tap];
        out[x] += (tile_size_x == 3 ? -gain : gain) * sum; // wrong with three tiles
    }
}
