#pragma once

inline void increment_release(u32 *counter) {
    atomicAdd(counter, 1);
}

inline u32 load_acquire(const u32 *counter) {
    emulator_poll();
    return *counter;
}
