#pragma once

template <int Bytes> void cp_async(void *to, const void *from, bool valid) {
    emulator_copy_async(to, from, Bytes, valid ? Bytes : 0);
}

inline void cp_async_commit() {
    emulator_commit(EMULATOR_COPIES);
}

template <int Pending> void cp_async_wait() {
    emulator_wait(EMULATOR_COPIES, Pending);
}
