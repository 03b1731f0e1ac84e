// Writes each element of a source where its index says, unless a later one goes there too. The source is
// [outer, SLICES, INNER], and the result [outer, LENGTH, INNER].
#pragma once

#include "common/dependent_launch.cuh"

// A negative index counts from the end, and none leaves the dimension.
__device__ __forceinline__ fused::Index position_of(const fused::Functors &region, fused::Index outer,
                                                    fused::Index slice, fused::Index inner) {
    double index[1];
    region.load_index(outer, slice, inner, index);
    return static_cast<fused::Index>(fmin(fmax(index[0] < 0 ? index[0] + LENGTH : index[0], 0.0), LENGTH - 1.0));
}

extern "C" __global__ void scatter(long long count, FUSED_PARAMETERS) {
    using fused::Index;
    const fused::Functors region{FUSED_ARGUMENTS};
    const Index element = Index{blockIdx.x} * blockDim.x + threadIdx.x;
    const Index inner = element % INNER, slice = element / INNER % SLICES, outer = element / INNER / SLICES;
    start_next_launch();
    wait_for_previous_launch();
    if (element >= static_cast<Index>(count))
        return;

    fused::Value value[1];
    region.load_source(outer, slice, inner, value);
    const Index position = position_of(region, outer, slice, inner);
    for (Index later = slice + 1; later < SLICES; ++later)
        if (position_of(region, outer, later, inner) == position)
            return;
    region.store(outer, position, inner, value);
}
