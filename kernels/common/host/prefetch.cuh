// There is no cache to fill.
#pragma once

inline void prefetch_l1(const void *) {
}
