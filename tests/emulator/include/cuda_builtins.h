// What NVRTC gives every source, for the host. Like NVRTC it reads no system header, which also keeps compiles short.
#pragma once

#include "emulator.h"

#define __CUDACC__ 1
#define __CUDACC_RTC__ 1
#define __global__
#define __device__
#define __host__
#define __constant__
#define __grid_constant__
#define __restrict__
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __builtin_assume(condition) ((condition) ? (void)0 : emulator_fault("it is not so that %s", #condition))
#define assert(condition) ((condition) ? (void)0 : emulator_fault("the assertion %s failed", #condition))
#define NULL __null

// This gathers a module's shared variables in one place, which the runtime finds by the variable below.
#define __shared__ thread_local
__attribute__((visibility("default"))) thread_local char emulator_static_shared;

struct EmulatorDynamicShared {
    template <class Array> operator Array &() const {
        return reinterpret_cast<Array &>(emulator_dynamic_shared);
    }
};

__attribute__((error("the emulator runs PTX only through the twins in kernels/common/host"))) void
emulator_inline_ptx();

using size_t = __SIZE_TYPE__;
using ptrdiff_t = __PTRDIFF_TYPE__;
extern "C" int printf(const char *, ...);
extern "C" void *memcpy(void *, const void *, size_t);
extern "C" void *memset(void *, int, size_t);

#include "builtin_arithmetic.h"
#include "builtin_threads.h"
#include "kernel_table.h"
