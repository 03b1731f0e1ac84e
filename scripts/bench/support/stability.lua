-- 72 kernels of a few microseconds, for bench/stability.py. The shape `search` offers them as one family. The shape
-- `referee` is the same problem with a family for each, because the finals time the best of every family in turns.
local N = 1 << 18
local PARAMS = { block = { 32, 64, 128, 256, 512, 1024 }, vector = { 1, 2, 4 }, items = { 1, 2, 4, 8 } }

---@param params table<string, integer[]>
---@param for_referee boolean
---@return table
local function family(params, for_referee)
  return {
    params = params,
    constraints = { own_shape = function(apart) return (apart == 1) == for_referee end },
    plan = function(p, _, t)
      return launch { source = "stability.cu", block = p.block, grid = N // (p.block * p.vector * p.items),
                      defines = { VECTOR = p.vector, ITEMS = p.items }, args = { t.x, t.y } }
    end,
  }
end

local families = { all = family(PARAMS, false) }
for _, block in ipairs(PARAMS.block) do
  for _, vector in ipairs(PARAMS.vector) do
    for _, items in ipairs(PARAMS.items) do
      families[("only_%d_%d_%d"):format(block, vector, items)] =
        family({ block = { block }, vector = { vector }, items = { items } }, true)
    end
  end
end

return task {
  name = "stability",
  shapes = { search = { apart = 0 }, referee = { apart = 1 } },
  tensors = function() return { x = input("f32", N), y = output("f32", N) } end,
  reference = function(t) return { y = ref.add(ref.scale(t.x, 2), 1) } end,
  baseline = false,
  families = families,
}
