// There is no cache to fill.
#pragma once

inline void prefetch_l1(const void *) {
}

inline void prefetch_l2(const void *) {
}
