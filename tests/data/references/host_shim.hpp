// Enough of CUDA to run generated kernels on the host. A block's threads are coroutines that take turns at each
// barrier, from the last to the first, so that a missing barrier or an unsafe in-place update shows.
#define _GLIBCXX_BITS_SPECFUN_H // Bessel functions and the like would take a third of each compile
#include <math.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __shared__ static
#define __launch_bounds__(threads)

static struct { unsigned x, y; } threadIdx, blockIdx, gridDim;

template <class To, class From> To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}
#define __uint_as_float same_bits<float, unsigned>
#define __float_as_uint same_bits<unsigned, float>
#define __double_as_longlong same_bits<long long, double>
#define __noinline__
#define from_f16(bits) float(same_bits<_Float16, unsigned short>(bits))
#define to_f16(value) same_bits<unsigned short>(_Float16(value))
#define rsqrt(value) (1 / sqrt(value))

template <class T> void atomicAdd(T *address, T value) {
    *address += value;
}

template <class T> void atomicMax(T *address, T value) {
    *address = value > *address ? value : *address;
}

template <class T> void atomicMin(T *address, T value) {
    *address = value < *address ? value : *address;
}

static ucontext_t scheduler;
static struct {
    ucontext_t context;
    bool finished;
    char stack[1 << 16];
} threads[512];
static void (*thread_main)();
static void *const *arguments;

static void __syncthreads() {
    swapcontext(&threads[threadIdx.x].context, &scheduler);
}

static void run_block(unsigned count) {
    for (unsigned i = 0; i < count; i++) {
        ucontext_t *context = &threads[i].context;
        getcontext(context);
        context->uc_stack.ss_sp = threads[i].stack;
        context->uc_stack.ss_size = sizeof threads[i].stack;
        context->uc_link = &scheduler;
        threads[i].finished = false;
        makecontext(
            context, [] { thread_main(), threads[threadIdx.x].finished = true; }, 0);
    }
    for (bool waiting = true; waiting;) {
        waiting = false;
        for (threadIdx.x = count; threadIdx.x-- > 0;) {
            if (!threads[threadIdx.x].finished) {
                swapcontext(&scheduler, &threads[threadIdx.x].context);
                waiting = true;
            }
        }
    }
}

static void launch(void (*entry)(), void *const *given, unsigned grid_x, unsigned grid_y, unsigned block) {
    thread_main = entry;
    arguments = given;
    gridDim = {grid_x, grid_y};
    for (blockIdx.y = 0; blockIdx.y < grid_y; blockIdx.y++) {
        for (blockIdx.x = 0; blockIdx.x < grid_x; blockIdx.x++) {
            run_block(block);
        }
    }
}

template <class... Parameters, size_t... I> void call(void (*kernel)(Parameters...), std::index_sequence<I...>) {
    kernel(*static_cast<Parameters *>(arguments[I])...);
}

template <class... Parameters> void call(void (*kernel)(Parameters...)) {
    call(kernel, std::index_sequence_for<Parameters...>());
}

// As in cuLaunchKernel, `given` points at each argument.
#define EXPORT(kernel)                                                                                                 \
    extern "C" void launch_##kernel(void *const *given, unsigned grid_x, unsigned grid_y, unsigned block) {            \
        launch([] { call(kernel); }, given, grid_x, grid_y, block);                                                    \
    }
