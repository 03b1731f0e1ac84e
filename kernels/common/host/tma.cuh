#pragma once

inline bool elect_one() {
    __syncwarp();
    return emulator_lane() == 0;
}

inline void fence_async_proxy() {
}

inline void tma_prefetch_map(const TensorMap &) {
}

inline void tma_load(void *to, const TensorMap &map, Mbarrier &full, int x, int y) {
    const int corner[] = {x, y};
    emulator_tma_load(shared_address(to), &map, 2, corner, shared_address(&full), 0);
}

inline void tma_load(void *to, const TensorMap &map, Mbarrier &full, int x, int y, int z) {
    const int corner[] = {x, y, z};
    emulator_tma_load(shared_address(to), &map, 3, corner, shared_address(&full), 0);
}

inline void tma_load(void *to, const TensorMap &map, Mbarrier &full, int x, int y, int z, int w) {
    const int corner[] = {x, y, z, w};
    emulator_tma_load(shared_address(to), &map, 4, corner, shared_address(&full), 0);
}

inline void tma_multicast(void *to, const TensorMap &map, Mbarrier &full, u16 ranks, int x, int y) {
    const int corner[] = {x, y};
    emulator_tma_load(shared_address(to), &map, 2, corner, shared_address(&full), ranks);
}

inline void tma_multicast(void *to, const TensorMap &map, Mbarrier &full, u16 ranks, int x, int y, int z) {
    const int corner[] = {x, y, z};
    emulator_tma_load(shared_address(to), &map, 3, corner, shared_address(&full), ranks);
}

inline void tma_multicast(void *to, const TensorMap &map, Mbarrier &full, u16 ranks, int x, int y, int z, int w) {
    const int corner[] = {x, y, z, w};
    emulator_tma_load(shared_address(to), &map, 4, corner, shared_address(&full), ranks);
}

inline void bulk_load(void *to, const void *from, u32 bytes, Mbarrier &full) {
    emulator_bulk_load(shared_address(to), from, bytes, shared_address(&full), 0);
}

inline void tma_store(const TensorMap &map, const void *from, int x, int y) {
    const int corner[] = {x, y};
    emulator_tma_store(&map, 2, corner, shared_address(from));
}

inline void tma_store(const TensorMap &map, const void *from, int x, int y, int z) {
    const int corner[] = {x, y, z};
    emulator_tma_store(&map, 3, corner, shared_address(from));
}

inline void tma_store_commit() {
    emulator_commit(EMULATOR_STORES);
}

template <int Pending> void tma_store_wait() {
    emulator_wait(EMULATOR_STORES, Pending);
}
