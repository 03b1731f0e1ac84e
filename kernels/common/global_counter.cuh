// A counter in global memory by which blocks tell one another that data is ready.
#pragma once

#include "common/types.cuh"

// Adds 1. A thread that acquires the new count sees the writes before this call.
__device__ __forceinline__ void increment_release(u32 *counter) {
    asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(counter) : "memory");
}

__device__ __forceinline__ u32 load_acquire(const u32 *counter) {
    u32 count;
    asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"(counter) : "memory");
    return count;
}
