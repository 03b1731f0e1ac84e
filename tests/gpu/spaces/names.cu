// A kernel and constant data whose names the compiler mangles.
#include <cuda_fp16.h>

namespace ns {

__constant__ float offsets[4];

template <typename T, int TILE> __global__ void add(const T *x, T *y, int n, bool traps) {
    if (traps)
        __trap();
    int first = (blockIdx.x * blockDim.x + threadIdx.x) * TILE;
    for (int i = first; i < first + TILE && i < n; i++)
        y[i] = float(x[i]) + offsets[i % 4];
}

} // namespace ns
