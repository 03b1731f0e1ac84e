-- Twice a linear layer, in doubles. Its model has what a user's may have, and its kernel is never run.
return task {
  name = "gain",
  shapes = { small = { m = 4 } },
  tensors = function(s) return { x = input("f64", s.m, 8), weight = input("f64", 8, 8), y = output("f64", s.m, 8) } end,
  reference = function(t) return { y = ref.scale(ref.linear(t.x, t.weight), 2) } end,
  baseline = false,
  plan = function(_, _, t)
    local code = 'extern "C" __global__ void gain(double *y, const double *x) { y[0] = x[0]; }'
    return launch { code = code, kernel = "gain", grid = 1, block = 32, args = { t.y, t.x } }
  end,
}
