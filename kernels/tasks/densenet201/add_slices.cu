// Adds up the slices that portable.cu left, a thread to a quad.
#include "common/dependent_launch.cuh"
#include "tasks/densenet201/features.cuh"

extern "C" __global__ void add_slices(const float4 *slice_sums, Quad *features, i64 quads, int slices) {
    const i64 quad = i64{blockIdx.x} * blockDim.x + threadIdx.x;
    wait_for_previous_launch();
    start_next_launch();
    if (quad >= quads)
        return;
    float4 sum = {};
#pragma unroll 4
    for (int slice = 0; slice < slices; ++slice)
        add_to(sum, slice_sums[slice * quads + quad]);
    features[quad] = narrow(sum);
}
