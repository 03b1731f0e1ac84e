// The kernels of stages.lua.

__global__ void negate(const float *x, float *y, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] = -x[i];
}

// y = 2 |x|, for x from `low` to `high`. `past_end` more elements are written than there are.
__global__ void double_magnitude(const float *x, float *y, int n, float low, float high, int past_end) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n + past_end; i += gridDim.x * blockDim.x)
        y[i] = 2 * fabsf(fminf(fmaxf(x[min(i, n - 1)], low), high));
}
