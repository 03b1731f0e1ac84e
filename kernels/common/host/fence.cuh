// Every store is seen at once.
#pragma once

inline void fence_gpu() {
}

inline void fence_async_global() {
}
