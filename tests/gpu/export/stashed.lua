-- As scaled.lua, but the first kernel leaves the factor in a __device__ variable.
local CODE = [[
__device__ float factor;
extern "C" __global__ void stash(const float *given) {
    factor = given[0];
    for (long long start = clock64(); clock64() - start < 100000;) {
    }
}
extern "C" __global__ void scaled(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] = x[i] * factor;
}
]]

return task {
  name = "scaled",
  shapes = { small = { n = 1000 } },
  tensors = function(s) return { factor = input("f32", 1), x = input("f32", s.n), y = output("f32", s.n) } end,
  reference = function(t) return { y = ref.mul(t.x, t.factor) } end,
  baseline = false,
  magnitudes = false,
  plan = function(_, s, t)
    return {
      launch { code = CODE, kernel = "stash", grid = 1, block = 1, args = { t.factor } },
      launch { code = CODE, kernel = "scaled", grid = ceil_div(s.n, 128), block = 128, args = { t.x, t.y, s.n } },
    }
  end,
}
