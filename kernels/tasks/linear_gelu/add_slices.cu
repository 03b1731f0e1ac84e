// Finishes a linear_gelu whose K was cut into slices: y = GELU(bias + the sum of partials[slice]), one thread an
// element. `count` is m * n.
#include "common/dependent_launch.cuh"
#include "common/gelu.cuh"
#include "common/types.cuh"

extern "C" __global__ void add_slices(const float *partials, const float *bias, float *y, i64 count, int n) {
    const i64 index = i64{blockIdx.x} * blockDim.x + threadIdx.x;
    if (index >= count)
        return;
    float sum = bias[index % n];
    wait_for_previous_launch();
#pragma unroll
    for (int slice = 0; slice < SLICES; ++slice)
        sum += partials[slice * count + index];
    y[index] = gelu(sum);
}
