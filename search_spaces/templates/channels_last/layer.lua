-- What the templates for channels-last maps share: the patterns that tuner/graph/channels_last.lua marks, and their
-- results. See kernels/templates/channels_last/results.cuh.
local layer = {}

---@class LayerMatch: Match
---@field source Node the convolution's or the pool's result, with its channels last
---@field rows Node? where the anchor has moments, the matrix that they are of

local LONGEST_CHAIN = 12 -- elementwise operators between a layer and its moments

---@param node Node
---@return Node? the convolution or the reduction of windows that a marked node is the result of
function layer.operator(node)
  local inner = node.attributes.is_channels_last and node.inputs[1]
  return inner and (inner.op == "reshape" and inner.inputs[1] or inner) or nil
end

---@param operator Node
---@return Node[] its input, with the channels last, and any filters
local function operands_of(operator)
  local x = operator.op == "conv" and operator.inputs[1] or operator.inputs[1].inputs[1]
  return { x.inputs[1], operator.inputs[2] }
end

---The layer from which `node` follows elementwise, by a way that nothing else uses.
---@param node Node
---@param context table
---@param reach integer
---@return Node? source, Node[]? the other operands on the way
local function private_source(node, context, reach)
  if layer.operator(node) then return node, {} end
  for i, input in ipairs(reach > 0 and (node.op == "map" or node.op == "reshape") and node.inputs or {}) do
    local source, others = nil, nil
    if input.count == node.count and context.uses(input) == 1 then
      source, others = private_source(input, context, reach - 1)
    end
    for j, other in ipairs(others and node.inputs or {}) do others[#others + 1] = j ~= i and other or nil end
    if source then return source, others end
  end
end

---@param node Node
---@param context table
---@return LayerMatch? without sizes
---@return Node? operator none where the moments are of some other map
function layer.match(node, context)
  if layer.operator(node) then
    return { source = node, operands = operands_of(layer.operator(node)), fuses_before = true, fuses_after = true },
      layer.operator(node)
  end
  if not node.attributes.has_moments then return nil end
  local rows = node.inputs[1]
  local source, others = private_source(rows, context, LONGEST_CHAIN)
  local operands = source and operands_of(layer.operator(source)) or { rows }
  table.move(others or {}, 1, #(others or {}), #operands + 1, operands)
  return { source = source or rows, rows = rows, operands = operands, fuses_before = true },
    source and layer.operator(source)
end

---The widest vector, of at most 16 bytes, that divides so many channels.
---@param region Region
---@param channels integer
---@return integer
function layer.width(region, channels)
  return math.min(channels & -channels, region.output.bytes < 4 * region.output.count and 8 or 4)
end

---@param region Region
---@param channels integer
---@return string the members of `region` that have a value for each channel, each after a comma
function layer.values_for(region, channels)
  local members = ""
  for i, tensor in ipairs(region.arguments) do
    if i < #region.arguments and tensor.count == channels then members = ("%s,region.p%d"):format(members, i - 1) end
  end
  return members
end

---Adds the functors `finish` and `store`.
---@param code Functors
---@param region Region
---@param width integer
function layer.add_results(code, region, width)
  local match, shape = region.match, region.anchor.shape
  local access = { shape = { region.anchor.count // shape[#shape], shape[#shape] }, width = width }
  if match.rows then
    code:load("finish", match.rows, { shape = match.rows.shape, width = width, given = { match.source } })
  else
    code:epilogue("finish", access)
  end
  code:store("store", access)
end

---Room for each block's moments, and the launch that merges them.
---@param region Region
---@param parts integer blocks that share a channel
---@return Buffer|Address partials, Step? merge
function layer.moments(region, parts)
  if not region.match.rows then return nullptr end
  local pixels, channels = table.unpack(region.match.rows.shape)
  local partials, window = scratch("f32", channels, parts, 4), region.window or { pitch = channels, skipped = 0 }
  return partials, launch {
    source = "templates/channels_last/merge_moments.cuh", kernel = "merge_moments", grid = channels,
    block = math.min(512, round_up(ceil_div(parts, 4), 32)), dependent = true, defines = {},
    args = { partials, parts, f64(1 / pixels), region.output:at(window.skipped + pixels * window.pitch), window.pitch },
  }
end

return layer
