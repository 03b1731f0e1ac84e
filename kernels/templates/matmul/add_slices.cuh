// Finishes a region whose sums were cut into SLICES slices: adds up `partials`, each of `count` sums in the anchor's
// order, and applies the epilogue. A thread takes WIDTH neighbours. COLUMN_BYTES is as in epilogue.cuh.
#pragma once

#include "common/dependent_launch.cuh"
#include "common/prefetch.cuh"

extern "C" __global__ void add_slices(const float *partials, long long count, const void *column_values, int columns,
                                      FUSED_PARAMETERS) {
    const fused::Functors region{FUSED_ARGUMENTS};
    const long long first = (static_cast<long long>(blockIdx.x) * blockDim.x + threadIdx.x) * WIDTH;
    start_next_launch();
    // The sums will be in L2, and a bias that came from memory after them would take longer than all the rest.
    if (COLUMN_BYTES > 0)
        prefetch_l2(static_cast<const char *>(column_values) + fused::Index(first) % columns * COLUMN_BYTES);
    wait_for_previous_launch();
    if (first >= count)
        return;
    float sums[WIDTH] = {};
#pragma unroll 8
    for (int slice = 0; slice < SLICES; ++slice) {
        const auto part = *reinterpret_cast<const fused::Pack<float, WIDTH> *>(partials + slice * count + first);
#pragma unroll
        for (int i = 0; i < WIDTH; ++i)
            sums[i] += part.at[i];
    }
    region.finish(first, sums);
    region.store(first, sums);
}
