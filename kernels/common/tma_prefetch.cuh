// Asks TMA to bring data into L2, without waiting for it. Needs sm_90.
#pragma once

#include "common/tma.cuh"

__device__ __forceinline__ void tma_prefetch(const TensorMap &map, int x, int y, int z) {
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

// Without a tensor map. The address and `bytes` are multiples of 16.
__device__ __forceinline__ void bulk_prefetch(const void *global, u32 bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(global), "r"(bytes) : "memory");
}
