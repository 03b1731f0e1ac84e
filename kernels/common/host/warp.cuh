#pragma once

inline void named_barrier_sync(int id, int threads) {
    emulator_barrier(id, threads, false);
}

inline void named_barrier_arrive(int id, int threads) {
    emulator_barrier_arrive(id, threads);
}
