-- y = x * 2 * weight, by column. Each variant doubles the weight in a step of its own; they differ in when.
local CODE = [[
extern "C" __global__ void pack(float *packed, const float *weight) {
    packed[threadIdx.x] = 2 * weight[threadIdx.x] - OFFSET;
}

extern "C" __global__ void apply(float *y, const float *x, float *packed) {
    y[blockIdx.x * blockDim.x + threadIdx.x] = x[blockIdx.x * blockDim.x + threadIdx.x] * packed[threadIdx.x];
    if (SPOILS && blockIdx.x == 0)
        packed[blockDim.x] = 0;
}
]]

---@param s table
---@return table
local function tensors(s)
  return { x = input("f32", s.m, s.n), weight = input("f32", s.n):weight(), y = output("f32", s.m, s.n) }
end

---@param p table
---@param s table
---@param t table
---@return table
local function plan(p, s, t)
  local packed = scratch("f32", s.n + 1)
  local defines = { OFFSET = p.variant == "packs wrongly" and 1 or 0, SPOILS = p.variant == "spoils it" }
  local pack = launch { code = CODE, kernel = "pack", grid = 1, block = s.n, defines = defines,
                        args = { packed, t.weight } }
  return {
    launch { code = CODE, kernel = "apply", grid = s.m, block = s.n, defines = defines, args = { t.y, t.x, packed } },
    once(pack),
  }
end

return task {
  name = "packed",
  shapes = { small = { m = 3, n = 32 } },
  tensors = tensors,
  reference = function(t) return { y = ref.mul(t.x, ref.scale(t.weight, 2)) } end,
  baseline = false,
  params = { variant = { "right", "packs wrongly", "spoils it" } },
  plan = plan,
  general = {},
}
