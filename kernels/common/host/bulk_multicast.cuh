#pragma once

inline void bulk_multicast(void *to, const void *from, u32 bytes, Mbarrier &full, u16 ranks) {
    emulator_bulk_load(shared_address(to), from, bytes, shared_address(&full), ranks);
}
