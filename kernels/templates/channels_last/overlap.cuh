// When a layer lets the next launch start, and when it waits for the one before. See tuner/graph/branches.lua.
//
//   LEADS     the next launches read what came before this one without waiting
//   FOLLOWS   it is one of those
#pragma once

#include "common/dependent_launch.cuh"
#include "common/fence.cuh"

__device__ __forceinline__ void begin_layer() {
    if (!LEADS)
        start_next_launch();
}

__device__ __forceinline__ void wait_for_inputs() {
    if (FOLLOWS)
        fence_gpu(); // drops what the SM's cache holds of the memory's earlier uses
    else
        wait_for_previous_launch();
    if (LEADS)
        start_next_launch();
}

// The next launch waits for this one alone, which must therefore outlast the one before.
__device__ __forceinline__ void end_layer() {
    if (FOLLOWS && blockIdx.x == 0)
        wait_for_previous_launch();
}
