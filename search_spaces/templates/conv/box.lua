-- The box of outputs that one tile of a convolution has: the constants of kernels/templates/conv/tile.cuh.
local schedule = require "templates.conv.schedule"

local box = {}

---@class Box
---@field schedule Schedule
---@field images integer
---@field size integer[] by axis, in positions of one phase
---@field patch integer[] by axis
---@field rows integer of the patch
---@field band integer
---@field reach integer
---@field count integer boxes in one set of phases and one group
---@field row_cost number beside its length, what a row of outputs costs to store

local DEPTHS, MOST_HEIGHT = { 1, 2, 3, 4, 6, 8, 12, 16 }, 32
-- In elements. The sectors at a row's ends are shared with other blocks, and a warp's access is cut in two.
local ROW_COST, STORED_ROW_COST, ALIGNED_ROW_COST = 12, 32, 8
local STEP_CYCLES = 150
box.ROW_COST = ROW_COST

---The global one checks its arguments, which would be most of the cost of ranking.
---@param dividend integer
---@param divisor integer
---@return integer
local function ceil_div(dividend, divisor)
  return (dividend + divisor - 1) // divisor
end
box.ceil_div = ceil_div

---The least multiple of `unit` that cuts `whole` into no more pieces than `most` does.
---@param whole integer
---@param most integer a multiple of `unit`
---@param unit integer
---@return integer
local function evened(whole, most, unit)
  return ceil_div(ceil_div(whole, ceil_div(whole, most)), unit) * unit
end

---What a box must be.
---@class BoxLimits
---@field positions integer that are multiplied
---@field unit integer of them in one wgmma
---@field most_patch integer positions
---@field needs? table of the finisher

---@param g Geometry
---@param passes Schedule
---@param limits BoxLimits
---@param best Box?
---@param least number its cost
---@return Box?, number
local function improved(g, passes, limits, best, least)
  local needs, positions, whole, multiple = limits.needs, limits.positions, {}, {}
  for dim, axis in ipairs(g.axes) do
    whole[dim], multiple[dim] = ceil_div(needs and needs.covered[dim] or axis.output, axis.out_stride), 1
    while needs and multiple[dim] * axis.out_stride % needs.multiples[dim] ~= 0 do multiple[dim] = multiple[dim] + 1 end
  end
  local halo_z, halo_y, halo_x = table.unpack(passes.halos)
  -- In cycles: a position that is multiplied, one that is loaded, and one that is stored.
  local filters, across = math.min(g.outputs, 128), passes.together[3]
  local multiplied = g.taps / passes.sets * math.max(g.inputs, 8) * (filters + 48) / 2816 + passes.phases * filters / 25
  local loaded, stored = passes.passes / passes.sets * (0.4 + 0.08 * g.inputs), needs and 0 or 0.15 * filters
  local steps = passes.passes / passes.sets * ceil_div(g.inputs, 16)
  for _, layers in ipairs(DEPTHS) do
    local depth = layers * multiple[1]
    if depth - multiple[1] >= whole[1] and layers > 1 then break end
    local band = depth > 1 and positions // limits.unit % depth == 0 and positions // depth or 0
    for height = multiple[2], math.min(whole[2] + multiple[2] - 1, MOST_HEIGHT * multiple[2]), multiple[2] do
      local lines = band > 0 and height or (depth - 1) * (height + halo_y) + height
      local rows = (depth + halo_z) * (height + halo_y)
      local room = math.min(((band > 0 and band or positions) + halo_x) // lines,
                            limits.most_patch // (rows * passes.residues)) - halo_x
      room = room - room % multiple[3]
      if room < (needs and needs.whole_rows and whole[3] or 1) then break end
      local width = evened(whole[3], room, multiple[3])
      local aligned = ceil_div(width, 8) * 8
      width = width < whole[3] and aligned <= room and aligned % multiple[3] == 0 and aligned or width
      local pitch, images = width + halo_x, 1
      if band == 0 and not needs then
        images = math.min(g.images, (positions + halo_x - lines * pitch) // (rows * pitch) + 1,
                          limits.most_patch // (rows * pitch * passes.residues))
      end
      local count = ceil_div(g.images, images) * ceil_div(whole[1], depth) * ceil_div(whole[2], height)
        * ceil_div(whole[3], width)
      local is_aligned = width * across % 8 == 0 and g.axes[3].output % 8 == 0
      local row_cost = width >= whole[3] and 1 or is_aligned and ALIGNED_ROW_COST or STORED_ROW_COST
      local in_image = rows * (pitch * passes.residues + ROW_COST) * loaded
        + depth * height * passes.phases // across * row_cost * stored
      local cost = count * (positions * multiplied + steps * STEP_CYCLES + images * in_image)
      if cost < least then
        least, best = cost, { schedule = passes, images = images, size = { depth, height, width }, band = band,
                              patch = { depth + halo_z, height + halo_y, pitch }, rows = images * rows, count = count,
                              row_cost = row_cost, reach = 0 }
      end
    end
  end
  return best, least
end

---The ways in which taps may share patches, for tiles that hold all phases of the last so many axes.
---@param g Geometry
---@param phase_axes integer
---@return Schedule[]
function box.schedules(g, phase_axes)
  local together, list = {}, {}
  for dim, axis in ipairs(g.axes) do together[dim] = dim > 3 - phase_axes and axis.out_stride or 1 end
  for shared_axes = 1, 3 do
    local passes = schedule.of(g, together, shared_axes)
    if shared_axes == 1 or passes.passes < list[#list].passes then list[#list + 1] = passes end
  end
  return list
end

---The box that covers the output with the least work, if any is within the limits.
---@param g Geometry
---@param schedules Schedule[]
---@param limits BoxLimits
---@return Box?
function box.best(g, schedules, limits)
  local best, least = nil, math.huge
  for _, passes in ipairs(schedules) do best, least = improved(g, passes, limits, best, least) end
  if not best then return nil end
  local halos, plane = best.schedule.halos, best.patch[2] * best.patch[3]
  local multiplied = best.band > 0 and (best.size[1] - 1) * plane + best.band or limits.positions
  -- Half of 8, so that two residues are stored in different banks.
  best.reach = ceil_div(multiplied + halos[1] * plane + halos[2] * best.patch[3] + halos[3], 8) * 8
    + (best.schedule.residues > 1 and 4 or 0)
  return best
end

return box
