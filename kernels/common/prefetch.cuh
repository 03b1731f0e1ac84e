// Asks for data early without holding a register or waiting for it.
#pragma once

__device__ __forceinline__ void prefetch_l1(const void *global) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(global));
}

// Asks for the L2_FETCH_BYTES around an address.
constexpr int L2_FETCH_BYTES = 64;

__device__ __forceinline__ void prefetch_l2(const void *global) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(global));
}
