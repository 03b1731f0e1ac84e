// A pool straight from global memory, for windows that share few inputs. A thread takes UNROLL outputs, a block apart.
//
//   KIND, DIVISOR   what is made of a window
//   TAPS, WIDTH     in a window, and in one line of it
#pragma once

#include "common/dependent_launch.cuh"
#include "templates/fold.cuh"

extern "C" __global__ void __launch_bounds__(BLOCK) pool(long long count, FUSED_PARAMETERS) {
    using fused::Index;
    const fused::Functors region{FUSED_ARGUMENTS};
    const Index first = Index{blockIdx.x} * (BLOCK * UNROLL) + threadIdx.x, last = count - 1;
    start_next_launch();
    wait_for_previous_launch();

    Term results[UNROLL][1];
#pragma unroll
    for (int turn = 0; turn < UNROLL; ++turn) {
        const Index output = min(first + turn * BLOCK, last);
        auto window = Fold<Kind::KIND>::empty();
#pragma unroll
        for (int tap = 0; tap < TAPS; tap += WIDTH) {
            Term values[WIDTH];
            region.load(output, tap, values);
#pragma unroll
            for (Term value : values)
                window.merge({value});
        }
        results[turn][0] = window.over<DIVISOR>();
        region.finish(output, results[turn]);
    }
#pragma unroll
    for (int turn = 0; turn < UNROLL; ++turn) {
        if (first + turn * BLOCK <= last)
            region.store(first + turn * BLOCK, results[turn]);
    }
}
