-- The task whose range n=1..8 is stored beside it, as the fake workers measure it. Changing it makes that stale.
return task {
  name = "range",
  shapes = { small = { n = 8 } },
  tensors = function(s) return { y = output("f32", s.n) } end,
  reference = variant {},
  params = { tile = { 1, 8 } },
  plan = function(p, s, t)
    return launch { code = "__global__ void sample(float *, int, int) {}", kernel = "sample", grid = 1, block = 32,
                    args = { t.y, ceil_div(s.n, p.tile) * (p.tile + 1) * 1000, 0 } }
  end,
}
