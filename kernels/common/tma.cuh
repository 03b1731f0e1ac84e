// The tensor memory accelerator: bulk copies between global and shared memory, issued by one thread. Needs sm_90.
// Coordinates count elements from the innermost dimension outward and may lie outside the tensor; the innermost one
// must fall on a multiple of 16 bytes. A load always counts its whole box on the barrier. Shared addresses are
// aligned to 128 bytes, or to eight rows of a swizzled tile.
#pragma once

#include "common/mbarrier.cuh"

// Take it as a `const __grid_constant__` kernel parameter.
struct alignas(64) TensorMap {
    u64 opaque[16];
};

// True in one lane of a converged warp. Unlike `lane == 0`, it tells the compiler that one thread issues the copies.
__device__ __forceinline__ bool elect_one() {
    u32 elected;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
    return elected;
}

// Where a copy with rows and swizzle of RowBytes (32, 64 or 128) puts the byte at `offset` of a dense tile.
template <int RowBytes> __device__ __forceinline__ constexpr u32 swizzled(u32 offset) {
    return offset ^ ((offset >> 3) & (RowBytes - 16));
}

// Orders this thread's ordinary shared-memory accesses before later ones by TMA or wgmma. Follow with a barrier.
__device__ __forceinline__ void fence_async_proxy() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ __forceinline__ void tma_prefetch_map(const TensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

__device__ __forceinline__ void tma_load(void *to, const TensorMap &map, Mbarrier &full, int x, int y) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4}], [%2];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(&full)), "r"(x), "r"(y)
                 : "memory");
}

__device__ __forceinline__ void tma_load(void *to, const TensorMap &map, Mbarrier &full, int x, int y, int z) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(&full)), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

__device__ __forceinline__ void tma_load(void *to, const TensorMap &map, Mbarrier &full, int x, int y, int z, int w) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(&full)), "r"(x), "r"(y), "r"(z), "r"(w)
                 : "memory");
}

// One read that lands at `to`, and counts on `full`, in each block of the cluster whose bit is set in `ranks`.
__device__ __forceinline__ void tma_multicast(void *to, const TensorMap &map, Mbarrier &full, u16 ranks, int x, int y) {
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%4, %5}], [%2], %3;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(&full)), "h"(ranks), "r"(x), "r"(y)
                 : "memory");
}

__device__ __forceinline__ void tma_multicast(void *to, const TensorMap &map, Mbarrier &full, u16 ranks, int x, int y,
                                              int z) {
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%4, %5, %6}], [%2], %3;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(&full)), "h"(ranks), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

__device__ __forceinline__ void tma_multicast(void *to, const TensorMap &map, Mbarrier &full, u16 ranks, int x, int y,
                                              int z, int w) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%4, %5, %6, %7}], [%2], %3;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(shared_address(&full)), "h"(ranks), "r"(x), "r"(y), "r"(z), "r"(w)
                 : "memory");
}

// Copies without a tensor map. Both addresses and `bytes` are multiples of 16. Before `to` is refilled, every thread
// that read it must arrive itself: racecheck does not let one lane release it for the warp.
__device__ __forceinline__ void bulk_load(void *to, const void *from, u32 bytes, Mbarrier &full) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
                 :
                 : "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(&full))
                 : "memory");
}

// Stores drop the elements that lie outside the tensor.
__device__ __forceinline__ void tma_store(const TensorMap &map, const void *from, int x, int y) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%2, %3}], [%1];" ::"l"(&map),
                 "r"(shared_address(from)), "r"(x), "r"(y)
                 : "memory");
}

__device__ __forceinline__ void tma_store(const TensorMap &map, const void *from, int x, int y, int z) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%2, %3, %4}], [%1];" ::"l"(&map),
                 "r"(shared_address(from)), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

__device__ __forceinline__ void tma_store_commit() {
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

// Waits until all but this thread's last Pending groups of stores have read their shared memory.
template <int Pending> __device__ __forceinline__ void tma_store_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}
