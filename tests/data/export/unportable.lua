-- y = sqrt(abs(x)), in a source that means something else, or nothing, once it is pasted into a program for nvcc.
local CODE = [[
#include <assert.h>
#include <cuda_fp16.h>
#include <stdint.h>
#ifndef __CUDACC_RTC__
#include <a_header_of_the_host.h>
#endif
/* In a namespace, this would hide the root of a float. */
__device__ __half sqrt(__half value) { return hsqrt(value); }
#define ROOT(value) \
    sqrt(value)
extern "C" __global__ void root(const float *x, float *y) {
    assert(!"built with NDEBUG");
    if (x == nullptr)
        atomicAdd((unsigned long long *)y, (uint64_t)1);
    y[threadIdx.x] = ROOT(fabsf(x[threadIdx.x]));
}
]]

return task {
  name = "root",
  shapes = { small = { n = 64 } },
  tensors = function(s) return { x = input("f32", s.n), y = output("f32", s.n) } end,
  reference = function(t) return { y = ref.sqrt(ref.abs(t.x)) } end,
  baseline = false,
  plan = function(_, s, t)
    return launch { code = CODE, kernel = "root", options = { "-DNDEBUG", "--ftz=true" }, grid = 1, block = s.n,
                    args = { t.x, t.y } }
  end,
}
