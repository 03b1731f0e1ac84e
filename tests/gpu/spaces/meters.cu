// Three ways to y = 2 x, an element a thread, each of which leaves its own mark on the hardware counters.
constexpr int block = 256;

__global__ void plain(const float *x, float *y) {
    unsigned i = blockIdx.x * block + threadIdx.x;
    y[i] = 2 * x[i];
}

// All lanes use bank 0, so a warp's store and its load each take 32 passes: 62 conflicts.
__global__ void conflicted(const float *x, float *y) {
    __shared__ volatile float slots[block][32];
    unsigned i = blockIdx.x * block + threadIdx.x;
    slots[threadIdx.x][0] = x[i];
    y[i] = 2 * slots[threadIdx.x][0];
}

// Adds a long sum of products of `zero`, worked out on the tensor cores.
__global__ void wasteful(const float *x, float *y, unsigned zero) {
    float sums[4] = {};
    for (int step = 0; step < 256; step++)
        asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4}, {%4}, "
                     "{%0, %1, %2, %3};"
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                     : "r"(zero));
    unsigned i = blockIdx.x * block + threadIdx.x;
    y[i] = 2 * x[i] + sums[0] + sums[1] + sums[2] + sums[3];
}
