-- kernels/templates/conv/patches.cuh, after pack_filters.cuh. Where operands are scaled into fp16, two more launches
-- redo in tf32 the tiles that this did not suit.
local finisher = require "templates.conv.finisher"
local geometry = require "templates.conv.geometry"
local packing = require "templates.matmul.packing"
local pipeline = require "templates.conv.pipeline"
local product = require "templates.matmul.product"
local ranking = require "templates.matmul.ranking"
local schedule = require "templates.conv.schedule"

local PACK_BLOCK, SECTOR = 256, 8
local STARTS = 12 -- the best of the first six is over 5% behind in one convolution of fifteen
local STORE_INSTRUCTIONS, LOAD_INSTRUCTIONS = 7, 5 -- the latter by its time, beside wgmma's reads

local PARAMS = {
  operands = { "split_fp16", "split_tf32", "scaled_fp16", "tf32", "fp16", "bf16" },
  filters = pipeline.FILTERS,
  phase_axes = { 0, 1, 2, 3 },
  positions = { 32, 48, 64, 96, 128, 192, 256, 320, 384, 512, 640, 768, 1024, 1536 },
  loaders = { 1, 2, 3 },
  finishers = { 1, 2, 4 },
  slices = { 1, 2, 4, 8, 16 },
}
local RANKED = { "operands", "filters", "phase_axes", "positions", "loaders", "finishers", "slices" }

---@type table<Region, ConvTask>
local tasks = setmetatable({}, { __mode = "k" })

---@param g Geometry
---@param filters integer
---@param box Box
---@return OutputBox
local function in_outputs(g, filters, box)
  local size, together = box.size, box.schedule.together
  return { filters = filters, depth = size[1] * together[1], height = size[2] * together[2],
           width = size[3] * together[3],
           steps = { g.axes[1].out_stride // together[1], g.axes[2].out_stride // together[2] } }
end

---@param region Region
---@return ConvTask
local function task_of(region)
  if tasks[region] then return tasks[region] end
  local g, needs, shared_bytes = geometry.of(region), finisher.needs(region), {}
  local source = geometry.source_of(region.operands[1])
  local after, _, _, has_residual = geometry.cost_between(region.pattern, region.result)
  local _, of_channel, tensors = geometry.cost_between(source, region.operands[1])
  tasks[region] = {
    g = g, needs = needs, bytes = region.bytes, schedules = {}, boxes = {},
    instructions = needs and needs.instructions + needs.written / region.anchor.count * after
      or STORE_INSTRUCTIONS + after,
    is_computed = geometry.is_computed(source), channel_cost = of_channel + tensors,
    stored = needs and needs.written / region.anchor.count or 1, has_residual = has_residual and not needs,
    input_bytes = product.bytes_of(region.operands[1].type),
    finisher_bytes = function(filters, box)
      local known = shared_bytes[box] or {}
      known[filters] = known[filters] or needs and finisher.shared_bytes(region, in_outputs(g, filters, box)) or 0
      shared_bytes[box] = known
      return known[filters]
    end,
  }
  return tasks[region]
end

---@param method PackingMethod
---@return PackingMethod that has the same accuracy without a scale
local function unscaled(method)
  return packing.METHODS[method.parts == 2 and "split_tf32" or "tf32"]
end

---@param p Values
---@param task ConvTask
---@param device Values
---@return number? microseconds nothing if it cannot run
local function estimate(p, task, device)
  local method = packing.METHODS[p.operands]
  local tiling = not (method.scaled and p.slices > 1) and pipeline.tiling(p, task)
  if not tiling or p.slices > 1 and tiling.tiles > device.sm_count then return nil end
  local f = pipeline.footprint(p, method, task, tiling, device)
  if not f or p.slices > f.chunks
    or method.scaled and not pipeline.footprint(p, unscaled(method), task, tiling, device) then
    return nil
  end
  return pipeline.time(p, method, task, tiling, f, device)
end

---@generic T
---@param list T[]
---@param keeps fun(value: T, place: integer): boolean
---@return T[]
local function only(list, keeps)
  local kept = {}
  for i, value in ipairs(list) do kept[#kept + 1] = keeps(value, i) and value or nil end
  return kept
end

---The values that are worth an estimate.
---@param task ConvTask
---@param device Values
---@return table<string, any[]>
local function candidates(task, device)
  local g, needs, outputs = task.g, task.needs, 1
  for _, axis in ipairs(g.axes) do outputs = outputs * axis.output end
  local is_small = g.images * g.groups * g.outputs * outputs <= 8192 * device.sm_count
  return ranking.with(PARAMS, {
    filters = only(PARAMS.filters, function(filters, i)
      local is_tight = i == 1 or ceil_div(g.outputs, PARAMS.filters[i - 1]) > ceil_div(g.outputs, filters)
      if filters >= g.outputs then return is_tight or filters == 64 or filters % 64 == 0 and filters < 2 * g.outputs end
      local divides = g.outputs % filters == 0 and (filters == 8 or filters % 16 == 0)
      return not (needs and needs.all_filters) and (needs ~= nil or filters >= math.min(32, g.outputs // 2))
        and (filters % 64 == 0 or divides or is_tight and filters > 64 and g.outputs % 64 ~= 0)
    end),
    phase_axes = only(PARAMS.phase_axes, function(axes)
      for dim = 1, needs and 3 - axes or 0 do
        local may_step = dim < 3 and needs.allows_steps and needs.multiples[dim] == 1
        if g.axes[dim].out_stride > 1 and not may_step then return false end
      end
      return axes == 0 or g.axes[4 - axes].out_stride > 1
    end),
    -- Five units fill the registers where the filters are a few more than a power of two.
    positions = only(PARAMS.positions, function(positions) return positions % 5 ~= 0 or g.outputs % 8 ~= 0 end),
    loaders = is_small and { 2, 3 } or nil,
    finishers = is_small and { 2 } or nil,
    slices = (needs or not is_small) and { 1 } or nil,
  })
end

---@param count integer
---@param most integer a power of two
---@return integer
local function width_dividing(count, most)
  return math.min(most, count & -count)
end

---@param p Values
---@param method PackingMethod
---@param task ConvTask
---@param tiling Tiling
---@param f table its footprint
---@return Values for_packing, Values all
local function defines_of(p, method, task, tiling, f)
  local g, box = task.g, tiling.box
  local defines = {
    OPERAND = method.type, PARTS = method.parts, SCALED = method.scaled or false, DEPTH = f.depth,
    REDO = method ~= packing.METHODS[p.operands], GROUPS = g.groups, INPUTS = g.inputs, OUTPUTS = g.outputs,
    TAPS = g.taps, FILTERS = p.filters, HALVED = f.folding.halved, FOLDED = f.folding.residues > 1,
    TAIL = f.in_tail, TAIL_SLABS = f.tail_slabs, TAIL_CHANNELS = f.tail and f.tail.channels,
    TAIL_COPIES = f.tail and f.tail.copies,
  }
  local more = {
    POSITIONS = p.positions, SLICES = p.slices, LOADERS = 128 * p.loaders, FINISHERS = 128 * p.finishers,
    WGMMA_N = tiling.columns, FILTERS_ON_M = tiling.filters_on_m, MULTIPLIER_REGISTERS = tiling.multiplier_registers,
    OTHER_REGISTERS = tiling.other_registers, RESIDUES = box.schedule.residues, TILE_IMAGES = box.images,
    BAND = box.band, REACH = box.reach, PIECE = f.piece, BUNCH = f.bunch,
    SLOTS = f.slots, PATCH_STAGES = f.patch_stages,
    WEIGHT_STAGES = f.weight_stages, SUM_STAGES = f.sum_stages, SHARED_BYTES = f.shared_bytes,
    STAGED = task.needs ~= nil, PATCH_D = box.planes, PATCH_PLANE = box.plane, PATCH_W = box.pitch, FLAT = box.is_flat,
    OVERLAP = box.overlap, ACROSS_COUNT = box.across, CLASSES = box.classes, HAS_RUNS = box.has_runs,
    PADDED = g.is_transposed, TAIL_STEP = f.tail and box.schedule.step,
    LOAD_WIDTH = width_dividing(g.inputs - f.in_tail, 4),
    STORE_WIDTH = box.classes > 1 and 1 or width_dividing(g.outputs, 8),
  }
  for dim, axis in ipairs(g.axes) do
    local size, coordinate = ("DHW"):sub(dim, dim), ("ZYX"):sub(dim, dim)
    more.PADDED = more.PADDED or axis.padding > 0
    more["IN_" .. size], more["OUT_" .. size] = axis.input, axis.output
    more["COVERED_" .. size] = task.needs and task.needs.covered[dim] or axis.output
    more["TILE_" .. size] = box.size[dim]
    more["IN_STRIDE_" .. coordinate], more["OUT_STRIDE_" .. coordinate] = axis.in_stride, axis.out_stride
    more["PHASES_" .. coordinate] = box.schedule.together[dim]
  end
  return defines, ranking.with(defines, more)
end

---Where the first image's outputs start in a sector of memory, and how much further the next one's do.
---@param region Region
---@param g Geometry
---@return integer first, integer step
local function places_in_sector(region, g)
  local window, shape = region.window, region.anchor.shape
  local grain = width_dividing(region.anchor.count // (shape[1] * shape[2]), SECTOR)
  if window and window.rows == g.images and (window.skipped | window.pitch) % grain == 0 then
    return window.skipped % SECTOR, window.pitch % SECTOR
  end
  return 0, region.anchor.count // g.images % SECTOR
end

---@param p Values
---@param method PackingMethod
---@param shared { notes: any, redo_list: any, partials: any }
---@param region Region
---@param device Values
---@return Step[] that pack the filters and convolve
local function launches(p, method, shared, region, device)
  local task, x, weight = task_of(region), table.unpack(region.operands)
  local g, tiling = task.g, assert(pipeline.tiling(p, task))
  local f = assert(pipeline.footprint(p, method, task, tiling, device))
  local tables = schedule.tables(g, tiling.box.schedule, tiling.box, f.folding, f.tail)
  local pack_defines, defines = defines_of(p, method, task, tiling, f)
  pack_defines.EARLY = not defines.REDO and region:is_constant(weight)
  defines.BLOCKS, defines.FIRST_IN_SECTOR, defines.IMAGE_STEP = device.sm_count, places_in_sector(region, g)
  local filters, packed = g.groups * round_up(g.outputs, p.filters), scratch("u8", f.weight_bytes)
  local scales = method.scaled and scratch("f32", filters, 2) or nullptr

  local packing_code, code, z, y, row = region:functors(), region:functors(), table.unpack(g.axes)
  weight = g.is_transposed and ref.permute(ref.reshape(weight, g.groups, g.inputs, g.outputs, -1), 1, 3, 2, 4) or weight
  packing_code:load("weight", weight, { shape = { g.groups, g.outputs, g.inputs, g.taps } })
  if method.scaled then packing_code:load("sample", x, { shape = { x.count } }) end
  local source = geometry.source_of(x)
  local function add_loads(suffix, width)
    local inputs = { along = 3, width = width, shape = { g.images, g.groups, g.inputs, z.input, y.input, row.input } }
    code:load("input" .. suffix, source, inputs)
    code:load("prepare" .. suffix, x, ranking.with(inputs, { given = { source } }))
  end
  add_loads("", defines.LOAD_WIDTH)
  if f.tail then add_loads("_tail", 1) end
  if task.needs then
    finisher.add(code, defines, region, in_outputs(g, p.filters, tiling.box))
  else
    local access = { shape = { g.images, g.groups, g.outputs, z.output, y.output, row.output }, along = 3,
                     width = defines.STORE_WIDTH }
    local _, of_filter, tensors = geometry.cost_between(region.pattern, region.result)
    defines.FILTER_COST = p.slices > 1 and 0 or of_filter + LOAD_INSTRUCTIONS * tensors // math.min(4, access.width)
    code:epilogue("finish", access)
    code:store("store", access)
  end
  code:widen_indices()
  return {
    launch {
      code = tables .. packing_code:source "templates/conv/pack_filters.cuh", kernel = "pack_filters",
      grid = filters + (method.scaled and 1 or 0), block = PACK_BLOCK, defines = pack_defines,
      dependent = defines.REDO or product.overlaps(device, packed.bytes),
      args = { packed, scales, shared.notes, i64(x.count), table.unpack(region.arguments) },
    },
    launch {
      code = tables .. code:source "templates/conv/patches.cuh", kernel = "conv_patches",
      grid = math.min(tiling.tiles, device.sm_count), block = 128 * (1 + p.loaders + p.finishers),
      shared_bytes = f.shared_bytes, defines = defines, dependent = true,
      args = { packed, scales, shared.notes, shared.redo_list, shared.partials, g.images, tiling.tiles,
               table.unpack(region.arguments) },
    },
  }
end

---Variants with the same tiles share the launch that redoes them, which takes nearly as long to compile as their own.
---@param p Values
---@param task ConvTask
---@param device Values
---@return Values
local function for_redoing(p, task, device)
  local usual = ranking.with(p, { loaders = 2, finishers = 2 })
  local tiling = pipeline.tiling(usual, task)
  return tiling and tiling.box == pipeline.tiling(p, task).box and
    pipeline.footprint(usual, unscaled(packing.METHODS[p.operands]), task, tiling, device) and usual or p
end

local ranked = ranking.new(RANKED, function(region, device, precision)
  if device.arch ~= 90 then return nil end
  local narrow, task = product.narrow_type(region, precision), task_of(region)
  local methods = precision == "fp32" and { "split_fp16", "split_tf32", narrow } or { narrow or "scaled_fp16", "tf32" }
  return ranking.with(candidates(task, device), { operands = methods }),
    function(p) return estimate(p, task, device) end
end)

---@type Starts
local function starts(_, device, precision, region)
  return ranked:best(region, device, precision, STARTS)
end

local family = {
  params = PARAMS,
  constraints = {
    hopper = function(device) return device.arch == 90 end,
    tile_can_win = function(operands, filters, phase_axes, positions, region, device, precision)
      return ranked:has(region, device, precision, operands, filters, phase_axes, positions)
    end,
    can_win = function(operands, filters, phase_axes, positions, loaders, finishers, slices, region, device, precision)
      return ranked:has(region, device, precision, operands, filters, phase_axes, positions, loaders, finishers, slices)
    end,
  },
  default = function(...) return starts(...)[1] or {} end,
  hints = function(...) return { table.unpack(starts(...), 2) } end,
  plan = function(p, _, region, device)
    local method, partials, last = packing.METHODS[p.operands], product.partial_sums(region, p.slices, device)
    local task, tiling = task_of(region), assert(pipeline.tiling(p, task_of(region)))
    if task.needs then partials, last = finisher.partials(region, in_outputs(task.g, p.filters, tiling.box), device) end
    local shared = { notes = nullptr, redo_list = nullptr, partials = partials or nullptr }
    if not method.scaled then return { launches(p, method, shared, region, device), last } end
    shared.notes = scratch("u32", 3)
    shared.redo_list = scratch("u32", tiling.tiles)
    return { launches(p, method, shared, region, device),
             launches(for_redoing(p, task, device), unscaled(method), shared, region, device), last }
  end,
  -- The sizes count all taps of a transposed convolution for each of its phases.
  work = function(p, s, region)
    local method = packing.METHODS[p.operands]
    local work = product.work(s, region, method.type, method.parts)
    local g = task_of(region).g
    for _, axis in ipairs(g.is_transposed and g.axes or {}) do work.flops = work.flops / axis.out_stride end
    return work
  end,
}

return { family = family, ranked = ranked }
