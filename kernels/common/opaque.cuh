// Hides from the compiler where a value came from, so that it stays in its register. None of these emits anything.
#pragma once

#include "common/types.cuh"

// The value is also computed by here: the work does not sink into a later branch.
__device__ __forceinline__ void make_opaque(float &value) {
    asm volatile("" : "+f"(value));
}

__device__ __forceinline__ void make_opaque(u32 &value) {
    asm volatile("" : "+r"(value));
}

__device__ __forceinline__ void make_opaque(const float *&pointer) {
    asm("" : "+l"(pointer));
}

// Whatever was read from memory before is read again after, so that it need not stay in registers.
__device__ __forceinline__ void make_memory_opaque() {
    asm volatile("" ::: "memory");
}
