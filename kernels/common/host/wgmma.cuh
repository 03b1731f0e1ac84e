#pragma once

inline void wgmma_fence() {
}

inline void wgmma_commit() {
    emulator_commit(EMULATOR_PRODUCTS);
}

// The first lane finishes the products for the whole warp.
template <int Pending> void wgmma_wait() {
    emulator_wait(EMULATOR_PRODUCTS, Pending);
    __syncwarp();
}

template <int Count> void warpgroup_shrink_registers() {
}

template <int Count> void warpgroup_grow_registers() {
}

#define WGMMA_EMULATE(N)                                                                                               \
    template <Operand Type, bool TransposeB> void wgmma(float(&d)[N / 2], u64 a, u64 b, bool accumulate) {             \
        emulator_wgmma(static_cast<EmulatorOperand>(Type), d, N, nullptr, a, b, TransposeB, accumulate);               \
    }                                                                                                                  \
    template <Operand Type, bool TransposeB> void wgmma(float(&d)[N / 2], const u32(&a)[4], u64 b, bool accumulate) {  \
        emulator_wgmma(static_cast<EmulatorOperand>(Type), d, N, a, 0, b, TransposeB, accumulate);                     \
    }

WGMMA_EMULATE(8)
WGMMA_EMULATE(16)
WGMMA_EMULATE(24)
WGMMA_EMULATE(32)
WGMMA_EMULATE(40)
WGMMA_EMULATE(48)
WGMMA_EMULATE(56)
WGMMA_EMULATE(64)
WGMMA_EMULATE(72)
WGMMA_EMULATE(80)
WGMMA_EMULATE(96)
WGMMA_EMULATE(104)
WGMMA_EMULATE(112)
WGMMA_EMULATE(128)
WGMMA_EMULATE(136)
WGMMA_EMULATE(144)
WGMMA_EMULATE(160)
WGMMA_EMULATE(192)
WGMMA_EMULATE(256)
