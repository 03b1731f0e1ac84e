-- kernels/templates/conv/patches.cuh, after pack_filters.cuh. Where operands are scaled into fp16, two more launches
-- redo in tf32 the jobs that this did not suit.
local geometry = require "templates.conv.geometry"
local packing = require "templates.matmul.packing"
local product = require "templates.matmul.product"
local ranking = require "templates.matmul.ranking"
local schedule = require "templates.conv.schedule"

local FILTERS, SLAB_BYTES, PACK_BLOCK = 64, 2048, 256
local MOST_SLABS = 10 -- of one warpgroup in a pass, so that three blocks fit an SM
local MOST_HELD = 72 -- values of the patch in one thread
local MOST_TABLE_ROWS = 1024 -- they are in constant memory
local OTHER_REGISTERS, RESERVED_SHARED_BYTES = 16, 1024

---The global one checks its arguments, which would be most of the cost of ranking.
---@param dividend integer
---@param divisor integer
---@return integer
local function ceil_div(dividend, divisor)
  return (dividend + divisor - 1) // divisor
end

local PARAMS = {
  operands = { "split_fp16", "split_tf32", "scaled_fp16", "tf32", "fp16", "bf16" },
  positions = { 256, 192, 128, 64 },
  warpgroups = { 1, 2 },
  depth = { 1, 2, 4 },
  slices = { 1, 2, 4, 8, 16 },
}
local RANKED = { "operands", "positions", "warpgroups", "depth", "slices" }

---@class Tiling
---@field g Geometry
---@field schedule Schedule
---@field box Box

---@type table<Region, table<string|integer, any>>
local tilings = setmetatable({}, { __mode = "k" })

---@param method PackingMethod
---@param g Geometry
---@return boolean
local function is_halved(method, g)
  return g.inputs * packing.value_bytes(method) <= 16
end

---@param p Values
---@param region Region
---@return Tiling
local function tiling_of(p, region)
  tilings[region] = tilings[region] or { g = geometry.of(region) }
  local known = tilings[region]
  local g = known.g
  local paired = p.warpgroups == 2 and g.axes[3].out_stride % 2 == 0
  local most_taps = MOST_SLABS * (is_halved(packing.METHODS[p.operands], g) and 2 or 1)
  local key = 2 * (p.positions + most_taps) + (paired and 1 or 0)
  if not known[key] then
    local passes = schedule.of(g, paired, most_taps)
    known[key] = { g = g, schedule = passes, box = schedule.box(g, passes, p.positions) }
  end
  return known[key]
end

---What a launch needs of an SM.
---@param p Values
---@param method PackingMethod
---@param tiling Tiling
---@param device Values
---@return table
local function footprint(p, method, tiling, device)
  local g, passes, box, threads = tiling.g, tiling.schedule, tiling.box, 128 * p.warpgroups
  local halved = is_halved(method, g)
  local vectors = halved and 1 or 2 * p.depth
  local channels = vectors * 16 // packing.value_bytes(method)
  local chunks, slabs = ceil_div(g.inputs, channels), ceil_div(passes.most_taps, halved and 2 or 1)
  local stages = math.min(2, ceil_div(chunks, p.slices) * passes.most_passes)
  local patch_bytes = 16 * vectors * passes.residues * box.reach
  local stage_bytes = method.parts * (p.warpgroups * slabs * p.depth * SLAB_BYTES + patch_bytes)
  local sum_bytes = 4 * p.warpgroups * (math.min(FILTERS, round_up(g.outputs, 8)) * (p.positions + 8) + 16)
  local shared_bytes = round_up(math.max(stages * round_up(stage_bytes, 128), sum_bytes), 128) + 128
  local held = ceil_div(box.patch, threads) * math.min(channels, g.inputs)
  local beside_sums = OTHER_REGISTERS + (stages > 1 and held or 16) + (method.scaled and 8 or 0)
  local registers = round_up(math.max(64, method.parts * p.positions // 2 + beside_sums), 8)
  local jobs = box.count * g.groups * ceil_div(g.outputs, FILTERS) * passes.phases // p.warpgroups * p.slices
  return {
    halved = halved, channels = channels, chunks = chunks, slabs = slabs, stages = stages, shared_bytes = shared_bytes,
    held = held, jobs = jobs, threads = threads, fits = held <= MOST_HELD and box.patch <= 32 * threads and
      registers < 256 and shared_bytes <= device.max_shared_bytes,
    resident = math.max(1, math.min(device.registers_per_sm // (registers * threads),
                                    device.shared_bytes_per_sm // (shared_bytes + RESERVED_SHARED_BYTES))),
  }
end

---@param method PackingMethod
---@return PackingMethod that has the same accuracy without a scale
local function unscaled(method)
  return packing.METHODS[method.parts == 2 and "split_tf32" or "tf32"]
end

---@param p Values
---@param region Region
---@param device Values
---@return number? microseconds nothing if it cannot run
local function estimate(p, region, device)
  local method, tiling, H = packing.METHODS[p.operands], tiling_of(p, region), ranking.HOPPER
  local g, passes, box, f = tiling.g, tiling.schedule, tiling.box, footprint(p, method, tiling, device)
  if not f.fits or method.scaled and (p.slices > 1 or not footprint(p, unscaled(method), tiling, device).fits)
    or p.warpgroups == 2 and not passes.paired and ceil_div(g.outputs, FILTERS) % 2 == 1
    or p.depth > 1 and (f.channels >= 2 * g.inputs or p.depth * f.slabs > 2 * MOST_SLABS)
    or p.slices > 1 and (p.slices > f.chunks or f.jobs > 2 * f.resident * device.sm_count)
    or math.max(g.taps, passes.phases) > MOST_TABLE_ROWS then
    return nil
  end
  -- Of the average job, in cycles.
  local chunks, together = ceil_div(f.chunks, p.slices), passes.paired and 2 or 1
  local steps = chunks * passes.passes * together / passes.phases
  local slabs = chunks * p.warpgroups * p.depth * g.taps / passes.phases * (f.halved and 0.6 or 1)
  local products = slabs * (2 * method.parts - 1) * ranking.wgmma_cycles(p.positions)
  local outputs = region.anchor.count * p.slices / f.jobs
  local read_bytes = steps * box.patch * math.min(f.channels, g.inputs) * product.bytes_of(region.operands[1].type)
    * (1.2 * g.axes[3].in_stride / passes.residues)
  local written_bytes = outputs * 4 * g.axes[3].out_stride / together
  local traffic = (slabs * method.parts * SLAB_BYTES + read_bytes + 2 * written_bytes)
    / ranking.l2_bytes_per_cycle(f.jobs, device)
  local instructions = p.warpgroups * (steps * (100 + 8 * f.held) + p.positions) + outputs / 10
  -- A block by itself waits for its first loads, converts between its products, and then stores.
  local alone = 2500 + math.max(900 * steps, products) + steps * (200 + 12 * f.held) + 4 * p.positions
    + math.max(25 * outputs / f.threads, written_bytes / 32)
  local per_sm = ceil_div(f.jobs, device.sm_count)
  local busiest = ranking.overlapped(ranking.overlapped(products, traffic), instructions)
  local cycles = ((per_sm * busiest) ^ 3 + (ceil_div(per_sm, f.resident) * alone) ^ 3) ^ (1 / 3)
  local launches = 2 + (method.scaled and 2 or 0) + (p.slices > 1 and 1 or 0)
  return ranking.overlapped(cycles / H.cycles_per_us, region.bytes / H.memory_bytes_per_us) + launches * H.launch_us
    + (p.slices > 1 and 8 * p.slices * region.anchor.count / H.memory_bytes_per_us or 0)
end

---@param count integer
---@param most integer a power of two
---@return integer
local function width_dividing(count, most)
  return math.min(most, count & -count)
end

---@param p Values
---@param method PackingMethod
---@param tiling Tiling
---@param f table its footprint
---@param is_redo boolean
---@return Values for_packing, Values all
local function defines_of(p, method, tiling, f, is_redo)
  local g, box = tiling.g, tiling.box
  local defines = {
    OPERAND = method.type, PARTS = method.parts, SCALED = method.scaled or false, REDO = is_redo, HALVED = f.halved,
    DEPTH = p.depth, GROUPS = g.groups, INPUTS = g.inputs, OUTPUTS = g.outputs, TAPS = g.taps,
  }
  local more = {
    POSITIONS = p.positions, WARPGROUPS = p.warpgroups, SLICES = p.slices, PAIRED = tiling.schedule.paired,
    RESIDUES = tiling.schedule.residues, TILE_PLANES = box.planes, TILE_H = box.height, TILE_W = box.width,
    PATCH_H = box.patch_height, PATCH_W = box.patch_width, REACH = box.reach, MOST_SLABS = f.slabs, STAGES = f.stages,
    BLOCKS_PER_SM = f.resident, SHARED_BYTES = f.shared_bytes, LOAD_WIDTH = width_dividing(g.inputs, 4),
    STORE_WIDTH = width_dividing(g.outputs, 8), LOADS_FIRST = p.loads_first, PADDED = g.is_transposed,
  }
  for dim, axis in ipairs(g.axes) do
    local size, coordinate = ("DHW"):sub(dim, dim), ("ZYX"):sub(dim, dim)
    more.PADDED = more.PADDED or axis.padding > 0
    more["IN_" .. size], more["OUT_" .. size] = axis.input, axis.output
    more["IN_STRIDE_" .. coordinate], more["OUT_STRIDE_" .. coordinate] = axis.in_stride, axis.out_stride
  end
  return defines, ranking.with(defines, more)
end

---@param p Values
---@param method PackingMethod
---@param shared { notes: any, redo_list: any, partials: any }
---@param region Region
---@param device Values
---@return Step[] that pack the filters and convolve
local function launches(p, method, shared, region, device)
  local tiling, is_redo = tiling_of(p, region), method ~= packing.METHODS[p.operands]
  local g, f, x, weight = tiling.g, footprint(p, method, tiling, device), table.unpack(region.operands)
  local tables, slabs = schedule.tables(g, tiling.schedule, tiling.box, f.halved)
  local pack_defines, defines = defines_of(p, method, tiling, f, is_redo)
  pack_defines.EARLY = not is_redo and region:is_constant(weight)
  local filters = g.groups * round_up(g.outputs, FILTERS)
  local packed = scratch("u8", filters // FILTERS, f.chunks, slabs, p.depth * method.parts * SLAB_BYTES)
  local scales = method.scaled and scratch("f32", filters, 2) or nullptr

  local packing_code, code, z, y, row = region:functors(), region:functors(), table.unpack(g.axes)
  weight = g.is_transposed and ref.permute(ref.reshape(weight, g.groups, g.inputs, g.outputs, -1), 1, 3, 2, 4) or weight
  packing_code:load("weight", weight, { shape = { g.groups, g.outputs, g.inputs, g.taps } })
  if method.scaled then packing_code:load("sample", x, { shape = { x.count } }) end
  code:load("input", x, { shape = { g.images, g.groups, g.inputs, z.input, y.input, row.input }, along = 3,
                          width = defines.LOAD_WIDTH })
  local access = { shape = { g.images, g.groups, g.outputs, z.output, y.output, row.output }, along = 3,
                   width = defines.STORE_WIDTH }
  code:epilogue("finish", access)
  code:store("store", access)
  code:widen_indices()
  return {
    launch {
      code = tables .. packing_code:source "templates/conv/pack_filters.cuh", kernel = "pack_filters",
      grid = filters + (method.scaled and 1 or 0), block = PACK_BLOCK, defines = pack_defines,
      dependent = is_redo or product.overlaps(device, packed.bytes),
      args = { packed, scales, shared.notes, i64(x.count), table.unpack(region.arguments) },
    },
    launch {
      code = tables .. code:source "templates/conv/patches.cuh", kernel = "conv_patches",
      grid = is_redo and math.min(f.jobs, f.resident * device.sm_count) or f.jobs, block = f.threads,
      shared_bytes = f.shared_bytes, defines = defines, dependent = true,
      args = { packed, scales, shared.notes, shared.redo_list, shared.partials, g.images,
               table.unpack(region.arguments) },
    },
  }
end

local ranked = ranking.new(RANKED, function(region, device, precision)
  if device.arch ~= 90 then return nil end
  local narrow = product.narrow_type(region, precision)
  local methods = precision == "fp32" and { "split_fp16", "split_tf32", narrow } or { narrow or "scaled_fp16", "tf32" }
  return ranking.with(PARAMS, { operands = methods }), function(p) return estimate(p, region, device) end
end)

---@type Starts
local function starts(_, device, precision, region)
  local list, view = ranked:best(region, device, precision), region:view(region.operands[1])
  for _, p in ipairs(list) do p.loads_first = view ~= nil and view.type == "f32" end
  return list
end

local family = {
  params = ranking.with(PARAMS, { loads_first = { true, false } }),
  constraints = {
    hopper = function(device) return device.arch == 90 end,
    can_win = function(operands, positions, warpgroups, depth, slices, region, device, precision)
      return ranked:has(region, device, precision, operands, positions, warpgroups, depth, slices)
    end,
  },
  default = function(...) return starts(...)[1] or {} end,
  hints = function(...) return { table.unpack(starts(...), 2) } end,
  plan = function(p, _, region, device)
    local method, partials, add_slices = packing.METHODS[p.operands], product.partial_sums(region, p.slices, device)
    local shared = { notes = nullptr, redo_list = nullptr, partials = partials or nullptr }
    if not method.scaled then return { launches(p, method, shared, region, device), add_slices } end
    shared.notes = scratch("u32", 3)
    shared.redo_list = scratch("u32", footprint(p, method, tiling_of(p, region), device).jobs)
    return { launches(p, method, shared, region, device), launches(p, unscaled(method), shared, region, device) }
  end,
  -- The sizes count all taps of a transposed convolution for each of its phases.
  work = function(p, s, region)
    local method = packing.METHODS[p.operands]
    local work = product.work(s, region, method.type, method.parts)
    work.flops = work.flops / tiling_of(p, region).schedule.phases
    return work
  end,
}

return { family = family, ranked = ranked }
