-- A family for each kernel of meters.cu, so that all of them are finalists. Each tensor is 128 MB.
local cases = require "cases"

local run = cases.launcher("meters.cu")

local function family(kernel, ...)
  local more = { ... }
  return {
    params = { variant = { kernel } },
    plan = function(_, s, t) return run(kernel, s.n, t.x, t.y, table.unpack(more)) end,
  }
end

return task {
  name = "meters",
  shapes = { large = { n = 1 << 25 } },
  tensors = function(s) return { x = input("f32", s.n), y = output("f32", s.n) } end,
  reference = function(t) return { y = ref.scale(t.x, 2) } end,
  baseline = false,
  families = { plain = family("plain"), conflicted = family("conflicted"), wasteful = family("wasteful", 0) },
}
