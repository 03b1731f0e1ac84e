// Fences for data that passes between blocks through global memory.
#pragma once

// Before signalling another block: the stores that this thread made, or was told of by a barrier, have reached the
// whole GPU.
__device__ __forceinline__ void fence_gpu() {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

// Orders ordinary accesses to global memory with those of TMA. Needs sm_90.
__device__ __forceinline__ void fence_async_global() {
    asm volatile("fence.proxy.async.global;" ::: "memory");
}
