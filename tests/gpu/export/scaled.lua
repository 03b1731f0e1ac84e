-- y = factor * x, with the factor in __constant__ memory and read late, so that another stream's copy would show.
local CODE = [[
__constant__ float factor[1];
extern "C" __global__ void scaled(const float *x, float *y, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n)
        y[i] = x[i] * factor[0];
}
extern "C" __global__ void linger() {
    for (long long start = clock64(); clock64() - start < 100000;) {
    }
}
]]

return task {
  name = "scaled",
  shapes = { small = { n = 1024 } },
  tensors = function(s) return { factor = input("f32", 1), x = input("f32", s.n), y = output("f32", s.n) } end,
  reference = function(t) return { y = ref.mul(t.x, t.factor) } end,
  baseline = false,
  magnitudes = false,
  general = {},
  plan = function(_, s, t)
    return {
      launch { code = CODE, kernel = "linger", grid = 1, block = 1, constants = { factor = t.factor } },
      launch { code = CODE, kernel = "scaled", grid = ceil_div(s.n, 128), block = 128, args = { t.x, t.y, s.n } },
    }
  end,
}
