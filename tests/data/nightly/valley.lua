-- For the fake GPU worker, which takes the first scalar for the span. The least is 5 us, at x = 7 and y = 3.
local function run(t, span_ns, code)
  return launch { code = "__global__ void valley(float *y, int, int) { y[threadIdx.x] = CODE; }", kernel = "valley",
                  grid = 1, block = 32, args = { t.out, span_ns, 0 }, defines = { CODE = code } }
end

local function up_to(count)
  local list = {}
  for i = 1, count do
    list[i] = i
  end
  return list
end

return task {
  name = "valley",
  shapes = { small = { n = 32 } },
  tensors = function(s) return { out = output("f32", s.n) } end,
  reference = function(t) return run(t, 1000, 0) end,
  params = { x = up_to(100), y = up_to(100) },
  plan = function(p, _, t)
    return run(t, 5000 + 300 * math.abs(p.x - 7) + 170 * math.abs(p.y - 3), 1000 * p.x + p.y)
  end,
}
