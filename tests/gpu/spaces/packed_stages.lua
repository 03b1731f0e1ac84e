-- Three calls of a stage that prepares its weight. The last is given an activation in its place.
local CODE = [[
extern "C" __global__ void pack(float *packed, const float *weight) { packed[threadIdx.x] = 2 * weight[threadIdx.x]; }

extern "C" __global__ void apply(float *y, const float *x, const float *packed, float *spare) {
    spare[threadIdx.x] = x[threadIdx.x];
    y[threadIdx.x] = spare[threadIdx.x] * packed[threadIdx.x];
}
]]

---@param x table
---@param weight table
---@return table
local function scaled(x, weight) return ref.mul(x, ref.scale(weight, 2)) end

local scale = stage {
  name = "scale",
  dimensions = { "n" },
  tensors = function(s)
    return { x = input("f32", s.n), weight = input("f32", s.n):weight(), y = output("f32", s.n) }
  end,
  reference = function(t) return { y = scaled(t.x, t.weight) } end,
  plan = function(_, s, t)
    local packed = scratch("f32", s.n)
    return {
      once { launch { code = CODE, kernel = "pack", grid = 1, block = s.n, args = { packed, t.weight } } },
      launch { code = CODE, kernel = "apply", grid = 1, block = s.n, args = { t.y, t.x, packed, scratch("f32", s.n) } },
    }
  end,
}

return task {
  name = "packed_stages",
  shapes = { small = { n = 32 } },
  tensors = function(s)
    return { x = input("f32", s.n), a = input("f32", s.n):weight(), b = input("f32", s.n):weight(),
             y = output("f32", s.n) }
  end,
  reference = function(t) return { y = scaled(t.a, scaled(scaled(t.x, t.a), t.b)) } end,
  baseline = false,
  plan = function(_, s, t)
    local first, second = scratch("f32", s.n), scratch("f32", s.n)
    return {
      scale { shape = { n = s.n }, tensors = { x = t.x, weight = t.a, y = first } },
      scale { shape = { n = s.n }, tensors = { x = first, weight = t.b, y = second } },
      scale { shape = { n = s.n }, tensors = { x = t.a, weight = second, y = t.y } },
    }
  end,
}
