-- The family that the templates pool and depthwise share: windows slid over a tile in shared memory.
-- See kernels/templates/window_tiles.cuh.
local teams = require "templates.teams"

local window_tiles = {}

local MOST_SUMS = 32
local LEAST_SKEWED_LINE = 32 -- inputs
local SPARE_COLUMNS = 8 -- so many are not worth a further tile across a plane

---@class Axis
---@field inputs integer
---@field outputs integer
---@field taps integer
---@field stride integer
---@field padding integer
---@field dilation integer

---What a template's `match` tells this family.
---@class WindowMatch: Match
---@field axes Axis[] depth, height and width
---@field stacks integer images times groups
---@field channels integer in a group
---@field filters integer in a group
---@field groups? integer of a convolution
---@field arithmetic "f32"|"f64"
---@field defines table<string, any>

---@param input Node
---@param output Node
---@param size integer[]
---@param geometry table
---@return Axis[]
function window_tiles.axes(input, output, size, geometry)
  local axes = {}
  for axis = 1, 3 do
    local i = axis - 3 + #size
    axes[axis] = i < 1 and { inputs = 1, outputs = 1, taps = 1, stride = 1, padding = 0, dilation = 1 } or {
      inputs = input.shape[i + 2], outputs = output.shape[i + 2], taps = size[i], stride = geometry.stride[i],
      padding = geometry.padding[i], dilation = geometry.dilation and geometry.dilation[i] or 1,
    }
  end
  return axes
end

---How many inputs lie under that many outputs.
---@param axis Axis
---@param count integer
---@return integer
function window_tiles.span(axis, count)
  return (count - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1
end

local evened, span = require("templates.sizes").evened, window_tiles.span

---Whether vectors of that width can be loaded. They cross the ends of lines only in a dense tensor.
---@param width integer
---@param region Region
---@return boolean
local function can_load(width, region)
  local inputs = region.match.axes[3].inputs
  if inputs % width == 0 then return true end
  local view = inputs >= LEAST_SKEWED_LINE and region:view(ref.reshape(region.operands[1], -1))
  return view and view.strides[1] == 1 and view.offset % width == 0 or false
end

---@param columns integer
---@param match WindowMatch
---@return integer outputs across a tile
local function tile_width(columns, match)
  local _, y, x = table.unpack(match.axes)
  local tiles = math.max(1, ceil_div(x.outputs - (y.outputs > 1 and SPARE_COLUMNS or 0), columns))
  local unit = tiles * columns < x.outputs and SPARE_COLUMNS or 32
  return tiles == 1 and x.outputs or round_up(ceil_div(x.outputs, tiles), unit)
end

---Grows a tile, first where that saves most loads, until it would pass `tile_kb`.
---@param p table<string, any>
---@param match WindowMatch
---@return table
local function layout(p, match)
  local z, y, x = table.unpack(match.axes)
  local it = { rows = evened(y.outputs, p.rows, 1), filters = math.min(match.filters, MOST_SUMS // p.rows, 8) }
  while match.filters % it.filters ~= 0 do it.filters = it.filters - 1 end
  local tile = { 1, it.rows, tile_width(p.columns, match) }
  local skew, budget = x.inputs % p.width, p.tile_kb << 10
  local pitch = round_up((skew > 0 and -1 or -x.padding) % p.width + span(x, tile[3]), p.width) + skew
  local weights = match.groups and match.filters * z.taps * y.taps * x.taps or 0
  local function gaps(depth, height)
    local of_slice = (y.inputs - span(y, height)) * skew % p.width
    return of_slice, span(z, depth) * of_slice + (z.inputs - span(z, depth)) * y.inputs * skew % p.width
  end
  local function bytes(depth, height)
    local plane = span(z, depth) * span(y, height) * pitch + select(2, gaps(depth, height))
    local numbers = match.channels * (plane + weights) + (skew > 0 and p.width or 0)
    return numbers * (match.arithmetic == "f64" and 8 or 4)
  end
  local function overlap(axis, count)
    return count < axis.outputs and span(axis, count) / (count * axis.stride) or 0
  end
  while tile[1] < z.outputs or tile[2] < y.outputs do
    local grows_deeper = overlap(z, tile[1]) > overlap(y, tile[2])
    local depth = grows_deeper and math.min(2 * tile[1], z.outputs) or tile[1]
    local height = grows_deeper and tile[2] or math.min(2 * tile[2], round_up(y.outputs, it.rows))
    if bytes(depth, height) > budget then break end
    tile[1], tile[2] = depth, height
  end
  tile[1], tile[2] = evened(z.outputs, tile[1], 1), evened(y.outputs, tile[2], it.rows)
  local stack_bytes, is_whole = bytes(tile[1], tile[2]), tile[1] >= z.outputs and tile[2] >= y.outputs
  it.tile, it.stacks = tile, is_whole and evened(match.stacks, math.max(1, budget // stack_bytes), 1) or 1
  it.slice_gap, it.plane_gap = gaps(tile[1], tile[2])
  it.bytes, it.blocks = it.stacks * stack_bytes, ceil_div(match.stacks, it.stacks)
  for i, axis in ipairs(match.axes) do it.blocks = it.blocks * ceil_div(axis.outputs, tile[i]) end
  it.items = it.stacks * match.filters // it.filters * tile[1] * tile[2] // it.rows * tile[3]
  return it
end

---@param device table
---@param region Region
---@param preset table<string, integer> the parameters that are already chosen
---@return table<string, any>
local function suggest(device, region, preset)
  local match = region.match --[[@as WindowMatch]]
  local z, y, x = table.unpack(match.axes)
  local p = { block = 256, width = teams.full_width(region), rows = y.stride == 1 and 8 or 4,
              columns = y.outputs == 1 and 4096 or z.outputs == 1 and 128 or 64, tile_kb = z.taps > 1 and 48 or 24 }
  -- Tiles of whole lines are unbroken stretches of memory.
  if z.outputs == 1 and y.outputs > 1 and x.outputs > 256 then
    p.columns = 256
    if match.groups then p.block, p.columns, p.tile_kb = 512, 512, 48 end
  end
  for name, value in pairs(preset) do p[name] = value end
  while not can_load(p.width, region) do p.width = p.width // 2 end
  while p.columns > 32 and p.columns // 2 >= x.outputs do p.columns = p.columns // 2 end
  while p.rows // 2 >= y.outputs do p.rows = p.rows // 2 end
  while p.tile_kb > 3 and layout(p, match).blocks < 4 * device.sm_count do p.tile_kb = p.tile_kb // 2 end
  while layout(p, match).bytes > p.tile_kb << 10 and p.tile_kb < 96 do
    if p.columns > (y.taps * z.taps == 1 and 256 or 32) then
      p.columns = p.columns // 2
    elseif p.rows > 1 then
      p.rows = p.rows // 2
    else
      p.tile_kb = 2 * p.tile_kb
    end
  end
  while p.rows > 1 and layout(p, match).items < p.block // 2 do p.rows = p.rows // 2 end
  return p
end

---@param p table<string, any>
---@param region Region
---@param device table
---@return boolean
local function fits(p, region, device)
  return layout(p, region.match --[[@as WindowMatch]]).bytes <= math.min(p.tile_kb << 10, device.max_shared_bytes)
end

---Whether the default tile fits.
---@param region Region
---@param device table
---@return boolean
function window_tiles.can_run(region, device)
  return fits(suggest(device, region, {}), region, device)
end

local PRESETS = { { tile_kb = 48, block = 512 }, { tile_kb = 12, block = 128, columns = 128 }, { rows = 2 },
                 { tile_kb = 24, block = 256, columns = 256 }, { rows = 4, columns = 64 },
                 { tile_kb = 96, block = 512 } }

window_tiles.family = {
  params = {
    block = { 128, 256, 512 }, width = { 1, 2, 4, 8 }, rows = { 1, 2, 4, 8 }, tile_kb = { 3, 6, 12, 24, 48, 96 },
    columns = { 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192 },
  },
  constraints = {
    can_load = can_load,
    has_rows = function(rows, region) return rows // 2 < region.match.axes[2].outputs end,
    has_columns = function(columns, region) return columns == 32 or columns // 2 < region.match.axes[3].outputs end,
    fits = function(width, rows, tile_kb, columns, region, device)
      return fits({ width = width, rows = rows, tile_kb = tile_kb, columns = columns }, region, device)
    end,
  },
  default = function(_, device, _, region) return suggest(device, region, {}) end,
  hints = function(_, device, _, region)
    local hints = {}
    for i, preset in ipairs(PRESETS) do hints[i] = suggest(device, region, preset) end
    return hints
  end,
  plan = function(p, _, region, device)
    local match, code = region.match, region:functors()
    local it, z, y, x = layout(p, match), table.unpack(match.axes)
    local outputs = { shape = { match.stacks * match.filters, z.outputs, y.outputs, x.outputs } }
    local inputs = { shape = { match.stacks * match.channels, z.inputs, y.inputs, x.inputs }, width = p.width }
    local is_skewed, count = x.inputs % p.width > 0, region.operands[1].count
    code:load("load", region.operands[1], is_skewed and { shape = { count }, width = p.width } or inputs)
    if is_skewed then code:load("load_one", region.operands[1], { shape = { count } }) end
    if match.groups then
      code:load("weight", region.operands[2], { shape = { match.groups, region.operands[2].count // match.groups } })
    end
    code:epilogue("finish", outputs)
    code:store("store", outputs)
    local defines = { ---@type table<string, any>
      BLOCK = p.block, WIDTH = p.width, ROWS = it.rows, STACKS = it.stacks, GROUPS = match.groups,
      CHANNELS = match.channels, FILTERS = match.filters, FILTERS_AT_ONCE = it.filters,
      SKEWED = is_skewed, SLICE_GAP = it.slice_gap, PLANE_GAP = it.plane_gap,
      RESIDENT = (it.rows * it.filters > 16 or match.arithmetic == "f64") and 512 // p.block or 1024 // p.block,
    }
    for name, value in pairs(match.defines) do defines[name] = value end
    for i, axis in ipairs(match.axes) do
      defines["AXIS_" .. ("ZYX"):sub(i, i)] = table.concat({
        axis.inputs, axis.outputs, axis.taps, axis.stride, axis.padding, axis.dilation, it.tile[i] }, ",")
    end
    return launch {
      code = code:source "templates/window_tiles.cuh",
      kernel = "window_tiles",
      grid = it.blocks,
      block = p.block,
      shared_bytes = it.bytes,
      dependent = device.arch >= 90,
      defines = defines,
      args = { i64(match.stacks), table.unpack(region.arguments) },
    }
  end,
}

return window_tiles
