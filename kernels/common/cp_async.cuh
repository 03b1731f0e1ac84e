// Per-thread copies from global to shared memory: asynchronous from sm_80, ordinary loads and stores before it.
#pragma once

#include "common/types.cuh"

// Copies Bytes (4 or 16, and so aligned), or writes zeros without reading when `valid` is false.
template <int Bytes> __device__ __forceinline__ void cp_async(void *to, const void *from, bool valid = true) {
    static_assert(Bytes == 4 || Bytes == 16);
#if __CUDA_ARCH__ >= 800
    const u32 address = shared_address(to), read_bytes = valid ? Bytes : 0;
    if constexpr (Bytes == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(read_bytes)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from), "r"(read_bytes)
                     : "memory");
#else
    if constexpr (Bytes == 16)
        *static_cast<uint4 *>(to) = valid ? *static_cast<const uint4 *>(from) : make_uint4(0, 0, 0, 0);
    else
        *static_cast<u32 *>(to) = valid ? *static_cast<const u32 *>(from) : 0;
#endif
}

__device__ __forceinline__ void cp_async_commit() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's last Pending groups. Other threads see the data after a barrier.
template <int Pending> __device__ __forceinline__ void cp_async_wait() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}
