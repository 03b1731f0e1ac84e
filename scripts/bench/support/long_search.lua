-- 18,432 variants of the least kernel worth tuning, for bench/long_search.py. Its trials are about as quick to
-- compile and to time as any can be, which gives proposing its largest share of a run.
local COUNT = 1 << 18

---@param step integer
---@param count integer
---@return integer[]
local function multiples(step, count)
  local list = {}
  for i = 1, count do
    list[i] = i * step
  end
  return list
end

return task {
  name = "long_search",
  shapes = { only = { count = COUNT } },
  tensors = function() return { x = input("f32", COUNT), y = output("f32", COUNT) } end,
  reference = function(t) return { y = ref.add(ref.scale(t.x, 2), 1) } end,
  baseline = false,
  params = { block = multiples(32, 32), blocks = multiples(22, 24), vector = { 1, 2, 4 }, items = multiples(1, 8) },
  plan = function(p, _, t)
    return launch {
      source = "long_search.cu", block = p.block, grid = p.blocks, args = { t.x, t.y },
      defines = { COUNT = COUNT, BLOCK = p.block, BLOCKS = p.blocks, VECTOR = p.vector, ITEMS = p.items },
    }
  end,
}
