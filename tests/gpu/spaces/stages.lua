-- A launch of the task's own, then one stage at two sizes. The stage declares inputs from 0 to 1, but in the network
-- the first call meets negative ones, and the second ones above 1.
local ANY = 3e38
local VARIANTS = {
  slow = { blocks = 1 },
  right = { blocks = 256 },
  assumes_positive = { blocks = 2, low = 0.0 },
  assumes_small = { blocks = 256, high = 1.0 },
  overruns = { blocks = 256, past_end = 1 },
}

local function doubled(x) return ref.scale(ref.abs(x), 2) end

local magnitude = stage {
  name = "magnitude",
  dimensions = { "n" },
  tensors = function(s) return { x = input("f32", s.n):from(uniform(0, 1)), y = output("f32", s.n) } end,
  reference = function(t) return { y = doubled(t.x) } end,
  params = { variant = { "slow", "right", "assumes_positive", "assumes_small", "overruns" } },
  plan = function(p, s, t, device)
    local it = VARIANTS[p.variant]
    return launch { source = "stages.cu", kernel = "double_magnitude", defines = {}, grid = it.blocks, block = 128,
                    dependent = device.arch >= 90,
                    args = { t.x, t.y, s.n, it.low or -ANY, it.high or ANY, it.past_end or 0 } }
  end,
}

return task {
  name = "stages",
  shapes = { only = { n = 1 << 18 } },
  tensors = function(s) return { x = input("f32", s.n), y = output("f32", s.n // 4) } end,
  reference = function(t, s) return { y = doubled(doubled(ref.slice(t.x, 1, s.n // 2, s.n // 4))) } end,
  plan = function(_, s, t)
    local negated, middle = scratch("f32", s.n), scratch("f32", s.n)
    return {
      launch { source = "stages.cu", kernel = "negate", defines = {}, problem_size = s.n, block = 128,
               args = { t.x, negated, s.n } },
      magnitude { label = "first", shape = { n = s.n }, tensors = { x = negated, y = middle } },
      magnitude { label = "second", shape = { n = s.n // 4 }, tensors = { x = middle:at(s.n // 2), y = t.y } },
    }
  end,
}
