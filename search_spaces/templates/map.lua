-- Any expression: elementwise operators, views, gathers and short reductions. It has no `match`, since it takes what
-- the other templates leave.
local VECTOR_BYTES = 16
-- Values in one thread; more would spill.
local MOST_VALUES = 32

---How many elements of the narrowest of the large tensors make a whole vector.
---@param region Region
---@return integer
local function full_width(region)
  local element_bytes = region.output.bytes // region.output.count
  for _, tensor in ipairs(region.arguments) do
    if tensor.count >= region.output.count then
      element_bytes = math.min(element_bytes, tensor.bytes // tensor.count)
    end
  end
  return math.min(VECTOR_BYTES // element_bytes, 8)
end

local vectors = {
  params = { block = { 64, 128, 256, 512, 1024 }, width = { 1, 2, 4, 8 }, unroll = { 1, 2, 4, 8 } },
  constraints = {
    fits_registers = function(block, width, unroll) return width * unroll <= MOST_VALUES * math.min(1, 512 / block) end,
    has_a_vector = function(width, count) return width <= count end,
    unrolling_leaves_blocks = function(block, width, unroll, count, device)
      return unroll == 1 or count >= block * width * unroll * device.sm_count
    end,
  },
  -- A small map is all latency, so it is spread as thinly as it can be.
  default = function(s, device, _, region)
    local threads, width = device.sm_count * device.max_threads_per_sm, full_width(region)
    if s.count <= threads // 8 then return { block = 128, width = 1, unroll = 1 } end
    return { block = 256, width = width, unroll = s.count >= 8 * threads * width and 2 or 1 }
  end,
  hints = function(_, _, _, region)
    local width = full_width(region)
    return { { block = 128, width = width, unroll = 1 }, { block = 256, width = width, unroll = 4 },
             { block = 1024, width = width, unroll = 1 } }
  end,
  plan = function(p, s, region, device)
    local code, has_tail = region:functors(), s.count % p.width > 0
    for suffix, width in pairs { [""] = p.width, _one = has_tail and 1 or nil } do
      code:load("load" .. suffix, region.result, { shape = { s.count }, width = width })
      code:store("store" .. suffix, { shape = { s.count }, width = width })
    end
    return launch {
      code = code:source "templates/map.cuh",
      kernel = "map",
      grid = ceil_div(s.count // p.width, p.block * p.unroll),
      block = p.block,
      dependent = device.arch >= 90,
      defines = { BLOCK = p.block, WIDTH = p.width, UNROLL = p.unroll, HAS_TAIL = has_tail },
      args = { i64(s.count), table.unpack(region.arguments) },
    }
  end,
}

return { dimensions = { "count" }, families = { vectors = vectors } }
