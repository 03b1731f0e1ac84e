// There is no cache to fill.
#pragma once

inline void tma_prefetch(const TensorMap &, int, int, int) {
}

inline void bulk_prefetch(const void *global, u32 bytes) {
    assert(reinterpret_cast<u64>(global) % 16 == 0 && bytes % 16 == 0);
}
