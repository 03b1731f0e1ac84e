-- Convolutions over channels-last maps, with their batch statistics: kernels/templates/channels_last/conv.cuh.
local layer = require "templates.channels_last.layer"
local product = require "templates.matmul.product"
local ranking = require "templates.matmul.ranking"
local tiling = require "templates.channels_last.tiling"

local PACK_BLOCK, MOST_PACKED_TOGETHER = 256, 9
-- With more filters of one tap, an input is better stored once than computed for each tile of them.
local MOST_FUSED_FILTERS = 256

local PARAMS = {
  operands = { "tf32", "fp16", "bf16" },
  tile_m = { 64, 128, 256 },
  tile_n = { 16, 32, 64, 128 },
  depth = { 1, 2, 4 },
  slices = { 1, 2, 4, 8 },
  resident = { 1, 2, 3, 4 },
}
local RANKED = { "operands", "tile_m", "tile_n", "depth", "slices", "resident" }

local ranked = ranking.new(RANKED, function(region, device, precision)
  local l = tiling.layer(region, precision)
  return ranking.with(PARAMS, { operands = { l.operands } }),
    function(p) return tiling.estimate(p, l, region, device) end
end)

---@alias Matrices { address: any, shape: integer[], strides: integer[] } rows x taps or groups x inputs

---@param l Layer
---@param view Matrices
---@param rows integer in a box
---@param f Footprint
---@return table
local function tensor_map_of(l, view, rows, f)
  local row_stride = math.max(view.strides[1], round_up(view.shape[2] * view.shape[3], l.vector))
  local strides = { view.shape[2] > 1 and view.strides[2] or row_stride,
                    view.shape[1] > 1 and view.strides[1] or row_stride }
  return tensor_map {
    buffer = view.address, dims = { view.shape[3], view.shape[2], view.shape[1] }, swizzle = 16 * f.vectors,
    strides = { strides[1] * 16 // l.vector, strides[2] * 16 // l.vector }, box = { f.vectors * l.vector, 1, rows },
    type = l.operands == "tf32" and "tf32" or nil,
  }
end

---The filters with their inputs last: where they are, or else after a launch that puts them so.
---@param l Layer
---@param region Region
---@return Matrices, Step? pack
local function filters_of(l, region)
  local weight, shape = region.operands[2], { l.groups * l.outputs, l.has_taps and l.taps or 1, l.inputs }
  local view = tiling.copyable(region, ref.reshape(ref.permute(weight, 1, 3, 4, 2), shape), l.operands)
  if view then return view end
  local code, inputs, padded = region:functors(), weight.shape[2], round_up(l.inputs, l.vector)
  local packed = scratch(tiling.STORED_AS[l.operands], shape[1], shape[2], padded)
  local together = l.taps <= MOST_PACKED_TOGETHER and l.taps or 1
  code:load("weight", weight, { shape = { weight.count } })
  return { address = packed, shape = shape, strides = { shape[2] * padded, padded, 1 } }, launch {
    code = code:source "templates/channels_last/pack.cuh", kernel = "pack_taps",
    grid = { ceil_div(shape[1] * inputs, PACK_BLOCK), l.taps // together }, block = PACK_BLOCK, dependent = true,
    defines = { OPERAND = l.operands, TAPS = l.taps, TOGETHER = together, EARLY = region:is_constant(weight) },
    args = { packed, shape[1], inputs, l.has_taps and padded or inputs, shape[2] * padded,
             table.unpack(region.arguments) },
  }
end

local hopper = {
  params = PARAMS,
  constraints = {
    can_win = function(operands, tile_m, tile_n, depth, slices, resident, region, device, precision)
      return ranked:has(region, device, precision, operands, tile_m, tile_n, depth, slices, resident)
    end,
  },
  derived = { class = function(precision) return precision end },
  default = function(_, device, precision, region) return ranked:best(region, device, precision)[1] or {} end,
  hints = function(_, device, precision, region) return { table.unpack(ranked:best(region, device, precision), 2) } end,
  plan = function(p, _, region, device)
    local l, code = tiling.layer(region, p.class), region:functors()
    local f, planes, channels = tiling.footprint(p, l, region, device), l.planes[p.tile_m], l.conv.inputs[2].shape[2]
    local width, load_width = layer.width(region, l.outputs), math.min(l.vector, channels & -channels)
    local filters, pack = filters_of(l, region)
    local filter_map = tensor_map_of(l, filters, p.tile_n, f)
    local input_map = l.view and tensor_map_of(l, l.view, p.tile_m, f) or filter_map
    local partials, merge = layer.moments(region, f.row_tiles * p.slices)
    local spare_registers = device.registers_per_sm // (f.threads * p.resident) - p.tile_m * p.tile_n // f.threads
    code:load("input", l.input, { shape = l.input.shape, width = load_width })
    layer.add_results(code, region, width)
    local defines = ranking.with(planes.defines, {
      OPERAND = l.operands, VECTORS = f.vectors, TILE_M = p.tile_m, TILE_N = p.tile_n, DEPTH = p.depth, BOXES = f.boxes,
      SLICES = p.slices, RESIDENT = p.resident, STAGES = f.stages, PATCHES = f.patches, GROUPS = l.groups,
      BY_TMA = l.view ~= nil, ALONG_PIXELS = l.along_pixels, LOAD_WIDTH = load_width, WIDTH = width,
      LOAD_BATCH = math.min(spare_registers >= 96 and 12 or 8, 16 * load_width // l.vector),
      STORE_BATCH = math.max(2, 8 // p.slices),
      LEADS = region.role == "leads", FOLLOWS = region.role == "follows" and not pack,
      WITH_MOMENTS = merge ~= nil, EARLY = not pack and region:is_constant(region.operands[2]),
      INPUT_VALUES = layer.values_for(region, channels == l.inputs and l.groups * channels or 0),
      OUTPUT_VALUES = layer.values_for(region, l.groups * l.outputs),
    })
    return product.joined({ pack }, { launch {
      code = code:source "templates/channels_last/conv.cuh", kernel = "conv_channels_last", grid = f.blocks,
      block = f.threads, cluster = p.slices > 1 and p.slices or nil, shared_bytes = f.shared_bytes, dependent = true,
      defines = defines,
      args = { filter_map, input_map, partials, planes.images, l.inputs, l.outputs, table.unpack(region.arguments) },
    } }, { merge })
  end,
  work = function(p, s, region) return product.work(s, region, p.operands, 1) end,
}

---@param node Node
---@param context table
---@return LayerMatch?
local function match(node, context)
  local found, conv = layer.match(node, context)
  local weight, groups = conv and conv.inputs[2], conv and conv.attributes.groups
  if not found or not weight or found.source.attributes.is_channelwise then return nil end
  found.sizes = { batch = groups, m = conv.count // conv.shape[2], n = conv.shape[2] // groups,
                  k = weight.count // weight.shape[1] }
  found.fuses_before = found.sizes.k > weight.shape[2] or found.sizes.n <= MOST_FUSED_FILTERS
  found.can_lead, found.can_follow = true, found.sizes.k == weight.shape[2] -- others must wait for their filters
  return found
end

return { dimensions = product.DIMENSIONS, match = match, families = { hopper = hopper }, default_family = "hopper" }
