// Kernels for y = 2 x that bring down the GPU worker, that cannot be launched, or that only a sanitizer can fault.
#include "common.cuh"

enum Act { BEHAVE, TRAP, WRITE_NULL, HANG, TRAP_WHILE_TIMED, TRAP_IN_FINALS };

// Under 10 s at any clock above 600 MHz.
constexpr long long HANG_CYCLES = 6000000000;

// One kernel for every act: all become ready together, and so run in the script's order.
__global__ void perform(const float *x, float *y, int n, int act, float *null) {
    int i = thread_index(), launch = count_launch();
    if (i >= n)
        return;
    y[i] = 2 * x[i];
    if (act == TRAP || (act == TRAP_WHILE_TIMED && launch == 3) ||
        (act == TRAP_IN_FINALS && began_with_a_repeat(launch, x[i])))
        __trap();
    if (act == WRITE_NULL)
        null[i] = 1;
    if (act == HANG)
        wait_cycles(HANG_CYCLES);
}

__global__ void __launch_bounds__(128) bounded(const float *x, float *y, int n) {
    if (int i = thread_index(); i < n)
        y[i] = 2 * x[i];
}

// Holds more values at once than a block of 1024 has registers for.
__global__ void greedy(const volatile float *x, volatile float *y, int n) {
    constexpr int HELD = 128;
    float held[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        held[i] = x[i];
#pragma unroll
    for (int i = HELD - 1; i >= 0; i--)
        y[i] = 2 * held[i];
}

__global__ void reads_ahead(const float *x, float *y, int n, float *unused) {
    if (int i = thread_index(); i < n) {
        y[i] = 2 * x[i];
        unused[i] = x[i + 1];
    }
}

// Waits, long enough in practice, where it needs a barrier.
template <bool HAS_BARRIER> __global__ void shares_factor(const float *x, float *y, int n) {
    __shared__ volatile float factor;
    if (threadIdx.x == 0)
        factor = 2;
    wait_cycles(40000);
    if (HAS_BARRIER)
        __syncthreads();
    if (int i = thread_index(); i < n)
        y[i] = factor * x[i];
}
