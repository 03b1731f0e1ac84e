#pragma once

template <Operand Type> void mma_sync(float (&d)[4], const u32 (&a)[4], const u32 (&b)[2]) {
    emulator_mma(static_cast<EmulatorOperand>(Type), d, a, b);
}

inline void load_matrices(u32 (&words)[4], const void *row) {
    emulator_load_matrices(words, 4, false, row);
}

inline void load_matrices_transposed(u32 (&words)[4], const void *row) {
    emulator_load_matrices(words, 4, true, row);
}
