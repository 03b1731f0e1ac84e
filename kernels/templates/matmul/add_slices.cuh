// Finishes a region whose sums were cut into slices: adds up `partials`, each of `count` sums in the anchor's order,
// and applies the epilogue. A thread takes WIDTH neighbours.
#pragma once

#include "common/dependent_launch.cuh"

extern "C" __global__ void add_slices(const float *partials, long long count, int slices, FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    const long long first = (static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x) * WIDTH;
    start_next_launch();
    wait_for_previous_launch();
    if (first >= count)
        return;
    float sums[WIDTH] = {};
#pragma unroll 4
    for (int slice = 0; slice < slices; ++slice) {
        const auto part = *reinterpret_cast<const fused::Pack<float, WIDTH> *>(partials + slice * count + first);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i)
            sums[i] += part.at[i];
    }
    region.finish(first, sums);
    region.store(first, sums);
}
