#pragma once

inline void Mbarrier::init(u32 arrivals) {
    emulator_mbarrier_init(shared_address(this), arrivals);
}

inline void Mbarrier::arrive() {
    emulator_mbarrier_arrive(shared_address(this), 0);
}

inline void Mbarrier::arrive_at(u32 rank) {
    emulator_mbarrier_arrive(cluster_address(this, rank), 0);
}

inline void Mbarrier::arrive_expecting(u32 bytes) {
    emulator_mbarrier_arrive(shared_address(this), bytes);
}

inline void Mbarrier::wait(u32 parity) {
    emulator_mbarrier_wait(shared_address(this), parity);
}

inline void Mbarrier::wait_acquiring_cluster(u32 parity) {
    wait(parity);
}

inline void mbarrier_publish() {
}
