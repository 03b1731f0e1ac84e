#pragma once

inline u32 cluster_rank() {
    return emulator_cluster_rank();
}

inline void cluster_arrive() {
    emulator_cluster_arrive();
}

inline void cluster_arrive_relaxed() {
    emulator_cluster_arrive();
}

inline void cluster_wait() {
    emulator_cluster_wait();
}

inline u32 cluster_address(const void *local, u32 rank) {
    return emulator_cluster_address(shared_address(local), rank);
}

inline float4 cluster_load(u32 address) {
    float4 value;
    emulator_cluster_load(&value, address, sizeof value);
    return value;
}

inline void cluster_store(u32 address, float value) {
    emulator_cluster_store(address, &value, sizeof value);
}

inline void cluster_store_async(u32 address, float value, u32 barrier) {
    emulator_transfer(address, &value, sizeof value, barrier);
}

inline void cluster_store_async(u32 address, float4 value, u32 barrier) {
    emulator_transfer(address, &value, sizeof value, barrier);
}
