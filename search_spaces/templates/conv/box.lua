-- The box of outputs that one tile of a convolution has: the constants of kernels/templates/conv/tile.cuh.
local schedule = require "templates.conv.schedule"
local sizes = require "templates.sizes"

local ceil_div, evened = sizes.ceil_div, sizes.evened
local box = {}

---@class Box
---@field schedule Schedule
---@field images integer
---@field size integer[] by axis, in positions of one phase
---@field planes integer of the patch, in each image
---@field plane integer positions in one
---@field pitch integer and in a row
---@field loaded integer elements of the patch
---@field band integer
---@field reach integer
---@field overlap integer
---@field is_flat boolean
---@field has_runs boolean its layers lie together in memory, and are stored from the start of a sector
---@field classes integer of filters, by where they start in a sector
---@field across integer boxes along a row
---@field count integer boxes in one set of phases and one group
---@field waste number of the memory's time in storing, as a share of what it needs

local DEPTHS, MOST_HEIGHT = { 1, 2, 3, 4, 6, 8, 12, 16 }, 32
local SECTOR = 8 -- outputs
-- In elements, as measured on an H200: a run that is loaded, one that is stored, and a sector that two blocks write.
local ROW_COST, RUN_COST, SHARED_SECTOR_COST = 12, 4, 90
local SPLIT_WARP_WASTE = 0.35 -- where warps start inside sectors
local MISALIGNED_SHARE = { 0.95, 0.85, [4] = 0.55, [8] = 0 } -- of the runs that start at multiples of so many outputs
local STEP_CYCLES, MEMORY_CYCLES = 400, 0.225 -- the latter for an element
box.ROW_COST = ROW_COST

---What a box must be.
---@class BoxLimits
---@field positions integer that are multiplied
---@field unit integer of them in one wgmma
---@field most_patch integer positions
---@field needs? table of the finisher
---@field stored number the share of the outputs that is stored

---The greatest divisor of a sector and of some sizes.
---@param joined integer by `|`
---@return integer
local function grain_of(joined)
  return (joined | SECTOR) & -(joined | SECTOR)
end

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
  local z, y, x = table.unpack(g.axes)
  local phases_x, most_patch, area = passes.together[3], limits.most_patch // passes.residues, y.output * x.output
  local is_dense_in_x, is_dense_in_y = phases_x == x.out_stride, passes.together[2] == y.out_stride
  local unit = SECTOR // grain_of(phases_x) -- positions that make whole sectors
  local classes = SECTOR // grain_of(z.output * area)
  local may_align = not needs and is_dense_in_x and g.outputs >= 4 * classes

  -- In cycles: a tile's products, an element of its patch, and all that is stored and read.
  local filters = math.max(8, math.min(g.outputs, 24576 // (positions * passes.phases)))
  local terms = g.taps / passes.sets * math.max(g.inputs, 6)
  local multiplying = positions * (terms * (filters + math.max(64, filters)) / 4096 + passes.phases * filters / 16)
  local steps = passes.passes / passes.sets * ceil_div(g.inputs, 16)
  local element = passes.passes / passes.sets * (0.4 + 0.14 * g.inputs)
  local storing = MEMORY_CYCLES * g.images * z.output * area / passes.sets * filters * limits.stored
  local reading = MEMORY_CYCLES * g.images * z.input * y.input * x.input / passes.sets * g.inputs * filters / g.outputs
  local function offer(depth, height, width, band, images, plane, pitch, across, overlap, kind, waste)
    local count = ceil_div(g.images, images) * ceil_div(whole[1], depth) * across
      * (kind == "flat" and 1 or ceil_div(whole[2], height))
    local loaded = images * (depth + halo_z) * plane * passes.residues
    local loading = steps * STEP_CYCLES + (loaded + loaded / pitch * ROW_COST) * element
    local cost = (count * (multiplying + 0.3 * loading)) ^ 2 + (count * loading) ^ 2
      + (reading + storing * (1 + waste)) ^ 2
    if cost >= least then return end
    least, best = cost, {
      schedule = passes, images = images, size = { depth, height, width }, planes = depth + halo_z, plane = plane,
      pitch = pitch, loaded = loaded, band = band, reach = 0, overlap = overlap, across = across, count = count,
      is_flat = kind == "flat", has_runs = kind == "runs", waste = waste,
      classes = (overlap > 0 or kind == "runs") and classes or 1,
    }
  end

  local function offer_box(depth, height, width, band)
    local pitch, images = width + halo_x, 1
    local plane, is_run = (height + halo_y) * pitch, width >= whole[3] and is_dense_in_y
    if band == 0 and not needs then
      local spare = positions + halo_x - (depth - 1) * plane - height * pitch
      images = math.min(g.images, spare // ((depth + halo_z) * plane) + 1, most_patch // ((depth + halo_z) * plane))
    end
    local run = math.min(width * phases_x, x.output) * (is_run and math.min(height * y.out_stride, y.output) or 1)
    local share = MISALIGNED_SHARE[grain_of(run | (is_run and area or x.output))]
    local has_runs = may_align and is_run and share > 0 and run >= SHARED_SECTOR_COST
    local waste = share * (SHARED_SECTOR_COST / run + (has_runs and 0 or SPLIT_WARP_WASTE)) + RUN_COST / run
    offer(depth, height, width, band, images, plane, pitch, ceil_div(whole[3], width), 0, has_runs and "runs" or "rows",
          is_dense_in_x and waste or SECTOR)
  end

  ---Tiles that share out `length` outputs in whole sectors, with up to `room` positions each.
  local function overlapping(length, room)
    local grain = grain_of(length)
    local overlap = ceil_div(SECTOR - grain, phases_x)
    if room - overlap < unit then return nil end
    local all = ceil_div(length + SECTOR - grain, phases_x)
    local own = evened(all, (room - overlap) // unit * unit, unit)
    return own + overlap, ceil_div(all, own), overlap,
      MISALIGNED_SHARE[grain] * SHARED_SECTOR_COST / length + RUN_COST / (own * phases_x)
  end

  local function offer_flat(depth, band)
    local pitch = whole[3] + halo_x
    local beyond = halo_y * pitch + halo_x
    local room = math.min(band > 0 and band or positions, most_patch // (depth + halo_z) - beyond)
    local width, across, overlap, waste = overlapping(area, room - ceil_div(room, pitch) * halo_x - halo_x)
    if not width then return end
    local plane = width + ceil_div(width - 1, whole[3]) * halo_x + beyond
    offer(depth, 1, width, band, 1, plane, pitch, across, overlap, "flat", waste)
  end

  for _, layers in ipairs(DEPTHS) do
    local depth = layers * multiple[1]
    if depth - multiple[1] >= whole[1] and layers > 1 then break end
    local band = depth > 1 and positions // limits.unit % depth == 0 and positions // depth or 0
    for height = multiple[2], math.min(whole[2] + multiple[2] - 1, MOST_HEIGHT * multiple[2]), multiple[2] do
      local lines = band > 0 and height or (depth - 1) * (height + halo_y) + height
      local room = math.min(((band > 0 and band or positions) + halo_x) // lines,
                            most_patch // ((depth + halo_z) * (height + halo_y))) - halo_x
      room = room - room % multiple[3]
      if room < (needs and needs.whole_rows and whole[3] or 1) then break end
      offer_box(depth, height, evened(whole[3], room, multiple[3]), band)
      local aligned = unit * multiple[3] // math.min(unit, grain_of(multiple[3]))
      if x.output % SECTOR == 0 and room >= aligned and room < whole[3] then
        offer_box(depth, height, evened(whole[3], room - room % aligned, aligned), band)
      elseif x.output % SECTOR ~= 0 and may_align then
        local width, across, overlap, waste = overlapping(x.output, room)
        if width then
          local pitch = width + halo_x
          offer(depth, height, width, band, 1, (height + halo_y) * pitch, pitch, across, overlap, "rows", waste)
        end
      end
    end
    if may_align and y.output > 1 and y.out_stride == 1 and x.output % phases_x == 0 and (depth == 1 or band > 0) then
      offer_flat(depth, band)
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
  local halos, plane = best.schedule.halos, best.plane
  local multiplied = best.band > 0 and (best.size[1] - 1) * plane + best.band or limits.positions
  -- Half of 8, so that two residues are stored in different banks.
  best.reach = ceil_div(multiplied + halos[1] * plane + halos[2] * best.pitch + halos[3], 8) * 8
    + (best.schedule.residues > 1 and 4 or 0)
  return best
end

return box
