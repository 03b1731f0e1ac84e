-- A scatter of a few slices, such as a decoder's write to its cache. In place, it touches nothing else.
local BLOCK = 128
-- Each element looks through the later ones for one that is sent to the same place.
local MOST_SLICES = 32

---@param node Node
---@return Match?
local function match(node)
  local index, dim = node.inputs[2], node.attributes.dim
  if node.op ~= "scatter_last" or index.shape[dim] > MOST_SLICES or
    index.count // index.shape[dim] ~= node.count // node.shape[dim] then
    return nil
  end
  return { sizes = { count = node.count, sent = index.count }, fuses_before = true, updates = true }
end

---@param region Region
---@return Step
local function copy_rest(region)
  local code, count, width = region:functors(), region.anchor.count, 4
  for suffix, lanes in pairs { [""] = width, _one = 1 } do
    code:load("load" .. suffix, region.operands[1], { shape = { count }, width = lanes })
    code:store("store" .. suffix, { shape = { count }, width = lanes })
  end
  return launch { code = code:source "templates/map.cuh", kernel = "map", grid = ceil_div(count, BLOCK * width),
                  block = BLOCK, defines = { BLOCK = BLOCK, WIDTH = width, UNROLL = 1, HAS_TAIL = true },
                  args = { i64(count), table.unpack(region.arguments) } }
end

---@param s table<string, integer>
---@param region Region
---@param device table
---@return Step[]
local function plan(_, s, region, device)
  local code, shape, dim, inner = region:functors(), region.anchor.shape, region.anchor.attributes.dim, 1
  for after = dim + 1, #shape do inner = inner * shape[after] end
  local outer, slices = s.count // (shape[dim] * inner), region.operands[2].shape[dim]
  code:load("load_index", region.operands[2], { shape = { outer, slices, inner } })
  code:load("load_source", region.operands[3], { shape = { outer, slices, inner } })
  code:store("store", { shape = { outer, shape[dim], inner } })
  local send = launch {
    code = code:source "templates/scatter.cuh", kernel = "scatter", grid = ceil_div(s.sent, BLOCK), block = BLOCK,
    dependent = device.arch >= 90, defines = { SLICES = slices, LENGTH = shape[dim], INNER = inner },
    args = { i64(s.sent), table.unpack(region.arguments) },
  }
  return region.is_in_place and { send } or { copy_rest(region), send }
end

return { dimensions = { "count", "sent" }, match = match, families = { elements = { plan = plan } } }
