-- A task with stages. Its results are stored beside it, from the fake workers, and changing it makes them stale.
local function run(t, span_ns)
  return launch { code = "__global__ void network(float *, int, int) {}", kernel = "network", grid = 1, block = 32,
                  args = { t.y, span_ns, 0 } }
end

local function tensors(s) return { x = input("f32", s.n), y = output("f32", s.n) } end
local function reference(t) return run(t, 1000) end

local layer = stage {
  name = "layer",
  dimensions = { "n" },
  tensors = tensors,
  reference = reference,
  params = { block = { 32, 64 } },
  plan = function(p, s, t) return run(t, 6000 + 100 * math.abs(p.block - s.n)) end,
}

return task {
  name = "network",
  shapes = { small = { n = 32 } },
  tensors = tensors,
  reference = reference,
  plan = function(_, s, t)
    local narrow, wide = scratch("f32", 2 * s.n), scratch("f32", 2 * s.n)
    return {
      layer { label = "first", shape = { n = s.n }, tensors = { x = t.x, y = narrow } },
      layer { label = "second", shape = { n = 2 * s.n }, tensors = { x = narrow, y = wide } },
      layer { label = "third", shape = { n = s.n }, tensors = { x = wide, y = t.y } },
    }
  end,
}
