-- The task whose results are stored beside it, as the fake workers measure it. Changing it makes them stale.
local function run(t, span_ns, act, defines)
  return launch { code = "__global__ void sample(float *, int, int) {}", kernel = "sample", grid = 1, block = 32,
                  args = { t.y, span_ns, act }, defines = defines }
end

return task {
  name = "sample",
  shapes = { small = { n = 32 } },
  tensors = function(s) return { y = output("f32", s.n) } end,
  reference = function(t) return run(t, 1000, 0, {}) end,
  families = {
    plain = {
      params = { block = { 32, 64 }, fast = { false, true } },
      plan = function(p, _, t) return run(t, 192000 // p.block, p.fast and 1 or 0, {}) end,
    },
    tiled = {
      params = { block = { 64 }, order = { "rows", "error", 0.5 } },
      plan = function(p, _, t) return run(t, 2000, 0, { FATE = p.order }) end,
    },
  },
}
