// The few instructions that the network needs beyond those in common/.
#pragma once

#include "common/convert.cuh"

// Asks for the FETCH_BYTES around an address to be brought into the L2 cache.
constexpr int FETCH_BYTES = 64;

__device__ __forceinline__ void prefetch_l2(const void *global) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}

// ReLU(x * scale + shift) on pairs of fp16 numbers.
__device__ __forceinline__ u32 activate_fp16(u32 x, u32 scale, u32 shift) {
#if __CUDA_ARCH__ >= 800
    u32 result;
    asm("fma.rn.relu.f16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(x), "r"(scale), "r"(shift));
    return result;
#else
    const float2 a = unpack_fp16(x), b = unpack_fp16(scale), c = unpack_fp16(shift);
    return pack_fp16(fmaxf(fmaf(a.x, b.x, c.x), 0), fmaxf(fmaf(a.y, b.y, c.y), 0));
#endif
}

// The bits of round_tf32(ReLU(x)), in one instruction on sm_90.
__device__ __forceinline__ u32 rectify_tf32(float x) {
#if __CUDA_ARCH__ >= 900
    u32 bits;
    asm("cvt.rn.relu.tf32.f32 %0, %1;" : "=r"(bits) : "f"(x));
    return bits;
#else
    return __float_as_uint(round_tf32(fmaxf(x, 0)));
#endif
}

// Before signalling another block: the stores that this thread made, or was told of by a barrier, have reached the
// whole GPU.
__device__ __forceinline__ void fence_gpu() {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
}

// Orders ordinary accesses to global memory before later ones by TMA. Needs sm_90.
__device__ __forceinline__ void fence_global_for_tma() {
    asm volatile("fence.proxy.async.global;" ::: "memory");
}

// Mbarrier::wait, which also acquires what other blocks of the cluster wrote before they arrived. Needs sm_90.
__device__ __forceinline__ void wait_for_cluster_arrivals(const void *barrier, u32 parity) {
    asm volatile("{\n"
                 ".reg .pred done;\n"
                 "AGAIN:\n"
                 "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra AGAIN;\n"
                 "}" ::"r"(shared_address(barrier)),
                 "r"(parity)
                 : "memory");
}
