-- How kernels/templates/conv/patches.cuh shares out an SM's registers and shared memory, and how long it then takes.
local box = require "templates.conv.box"
local geometry = require "templates.conv.geometry"
local packing = require "templates.matmul.packing"
local ranking = require "templates.matmul.ranking"
local schedule = require "templates.conv.schedule"
local sizes = require "templates.sizes"

local pipeline = {}

---What decides a convolution's tiling.
---@class ConvTask
---@field g Geometry
---@field needs? table of the finisher, where more than elementwise operators follow
---@field finisher_bytes fun(filters: integer, box: Box): integer its shared memory
---@field instructions number that finish an output
---@field stored number the share of the outputs that is stored
---@field has_residual boolean the epilogue loads a value for each
---@field is_computed boolean what the loaders fetch is made of several tensors
---@field channel_cost integer instructions that then prepare a channel, for all of a loader's positions
---@field input_bytes integer of an element
---@field bytes integer the least traffic
---@field schedules table<integer, Schedule[]>
---@field boxes table<integer, Box|false>

local ceil_div, evened = sizes.ceil_div, sizes.evened

pipeline.FILTERS = { 8, 16, 24, 32, 40, 48, 56, 64, 72, 80, 96, 104, 112, 128, 136, 144, 160, 256 }

local COLUMNS_OF_POSITIONS, MOST_COLUMNS_OF_FILTERS = { 192, 128, 96, 64, 48, 32 }, 160
-- ptxas wants a wgmma's sums and this many more registers within the launch's limit, even if the warp takes more later.
local BESIDE_FRAGMENT, BESIDE_SUMS, BESIDE_HELD, LEAST_REGISTERS, MOST_REGISTERS = 26, 32, 30, 56, 240
local PREPARING_REGISTERS = 12
local MOST_PATCH_BYTES, MOST_PIECE_BYTES, RING_BYTES, MOST_BUNCHES = 40 << 10, 20 << 10, 48 << 10, 12
local LEAST_BUNCH_BYTES = 10 << 10 -- or about: asking for weights takes 250 cycles, however few
local READ_RUN_COST = 60 -- in elements: memory is slower where reads are short
local MOST_PIECE, MOST_UNROLLED = 9, 56 -- slabs; and wgmmas, in all phases
local MOST_PHASES, MOST_AXIS = 32, 1 << 30 -- the kernel's coordinates have 32 bits
pipeline.MOST_TABLE_ROWS = 1024 -- the tables are in constant memory
local SPARING_BYTES = 195 << 10 -- up to here, L1 keeps 60 KB for loads in flight

---@param method PackingMethod
---@param g Geometry
---@return boolean
local function is_halved(method, g)
  return g.inputs * packing.value_bytes(method) <= 16
end

---The widest wgmma that makes up a tile.
---@param p Values
---@param most integer
---@return integer? columns, boolean filters_on_m
local function fragment_of(p, most)
  local columns
  for _, width in ipairs(p.positions % 64 == 0 and pipeline.FILTERS or {}) do
    if width <= math.min(most, MOST_COLUMNS_OF_FILTERS) and p.filters % width == 0 then columns = width end
  end
  for _, width in ipairs(p.filters % 64 == 0 and COLUMNS_OF_POSITIONS or {}) do
    if width > (columns or 0) and width <= most and p.positions % width == 0 then return width, true end
  end
  return columns, false
end

---What does not depend on how operands are rounded or scaled.
---@class Tiling
---@field box Box
---@field columns integer
---@field filters_on_m boolean
---@field sums integer in a multiplier's thread
---@field multiplier_registers integer
---@field other_registers integer
---@field tiles integer

---@param p Values
---@param task ConvTask
---@return Tiling? nothing if the tile does not fit the registers, or the finisher's needs
function pipeline.tiling(p, task)
  local g, parts, warpgroups = task.g, packing.METHODS[p.operands].parts, 1 + p.loaders + p.finishers
  task.schedules[p.phase_axes] = task.schedules[p.phase_axes] or box.schedules(g, p.phase_axes)
  local schedules, each = task.schedules[p.phase_axes], 512 // warpgroups // 8 * 8
  local sums = schedules[1].phases * p.filters * p.positions // 128
  local room = math.min(MOST_REGISTERS, each * warpgroups - LEAST_REGISTERS * (warpgroups - 1)) - BESIDE_SUMS - sums
  if room < 0 or schedules[1].phases > MOST_PHASES or math.max(g.taps, schedules[1].sets) > pipeline.MOST_TABLE_ROWS
    or math.max(g.axes[1].input, g.axes[2].input, g.axes[3].input) > MOST_AXIS then
    return nil
  end
  local columns, filters_on_m = fragment_of(p, 2 * math.min(each - BESIDE_FRAGMENT, parts == 2 and room or each))
  if not columns then return nil end
  local unit = filters_on_m and columns or 64
  local key = ((p.positions * 256 + unit) * 4 + p.phase_axes) * 2 + parts - 1
  if task.boxes[key] == nil then
    task.boxes[key] = box.best(g, schedules, {
      positions = p.positions, unit = unit, needs = task.needs, stored = task.stored,
      most_patch = MOST_PATCH_BYTES // (parts * (g.inputs <= 4 and 16 or 32)),
    }) or false
  end
  local found = task.boxes[key]
  if not found then return nil end
  local wanted = math.max(each, ceil_div(sums + (parts - 1) * columns // 2 + BESIDE_SUMS, 8) * 8)
  return {
    box = found, columns = columns, filters_on_m = filters_on_m, sums = sums, multiplier_registers = wanted,
    other_registers = (each * warpgroups - wanted) // (warpgroups - 1) // 8 * 8,
    tiles = found.count * found.schedule.sets * g.groups * ceil_div(g.outputs, p.filters) * p.slices,
  }
end

local WHOLE, HALVED, FOLDED = { halved = false, residues = 1, copies = 1 }, { halved = true, residues = 1, copies = 1 },
  { halved = true, residues = 2, copies = 1 }

---The last input channels, where they would leave half of a slab empty.
---@class Tail: Folding
---@field inputs integer
---@field channels integer that each input takes in a vector
---@field slabs integer

---@param p Values
---@param method PackingMethod
---@param g Geometry
---@param passes Schedule
---@return Tail?
local function tail_of(p, method, g, passes)
  local in_vector = 16 // packing.value_bytes(method)
  local inputs, channels = g.inputs % (2 * in_vector), 1
  if inputs == 0 or inputs > in_vector or inputs == g.inputs or p.slices > 1 then return nil end
  while channels < inputs do channels = 2 * channels end
  local copies = method.scaled and evened(passes.halos[3] // passes.step + 1, in_vector // channels, 1) or 1
  local tail = { halved = true, residues = 1, copies = copies, inputs = inputs, channels = channels, slabs = 0 }
  tail.slabs = schedule.slabs(passes, tail)
  return tail
end

---How many channels and taps are taken together.
---@param p Values
---@param method PackingMethod
---@param task ConvTask
---@param tiling Tiling
---@return table
local function grains(p, method, task, tiling)
  local g = task.g
  local halved, passes, units = is_halved(method, g), tiling.box.schedule, 2 * tiling.sums // tiling.columns
  -- Folding multiplies by zeros, which is right only because tiles with inputs that are not finite are redone.
  local folded = method.scaled == true and g.inputs <= geometry.MOST_FOLDED and passes.residues % 2 == 0
  local folding, tail = folded and FOLDED or halved and HALVED or WHOLE, tail_of(p, method, g, passes)
  local slabs, divisor = schedule.slabs(passes, folding)
  local in_tail = tail and tail.inputs or 0
  local inputs = g.inputs - in_tail
  local vector_bytes = (folded and 8 or 16) * method.parts * passes.residues * tiling.box.reach
  local per_slab = 32 // packing.value_bytes(method)
  local spare = tiling.other_registers - BESIDE_HELD - (task.channel_cost > 0 and PREPARING_REGISTERS or 0)
  local most_held, depth, piece = spare // (task.is_computed and 2 or 1), 1, 1
  -- A step should be worth its barriers.
  local step_cycles = slabs / passes.passes * units / passes.phases * ranking.wgmma_cycles(tiling.columns)
  local most_channels = math.min(most_held - in_tail, inputs + per_slab - 1)
  while depth < 4 and depth * step_cycles < 1200 and 2 * depth * per_slab <= most_channels
    and 4 * depth * vector_bytes <= MOST_PATCH_BYTES * 3 // 4 and 2 * depth * units <= MOST_UNROLLED
    and not (tail and -inputs % (2 * depth * per_slab) > inputs // 8) do
    depth = 2 * depth
  end
  local tap_bytes = depth * method.parts * p.filters * 32
  for count = 2, MOST_PIECE do
    if divisor % count == 0 and count * tap_bytes <= method.parts * MOST_PIECE_BYTES
      and count * depth * units <= MOST_UNROLLED then
      piece = count
    end
  end
  local channels = halved and per_slab // 2 or depth * per_slab
  return {
    folding = folding, depth = depth, piece = piece, slabs = slabs, tap_bytes = tap_bytes, units = units,
    channels = math.min(channels, inputs), chunks = ceil_div(inputs, channels), most_held = most_held,
    tail = tail, in_tail = in_tail, tail_slabs = tail and tail.slabs or 0,
    tail_bytes = tail and ceil_div(vector_bytes, 128) * 128 or 0,
    patch_bytes = ceil_div((halved and 1 or 2 * depth) * vector_bytes, 128) * 128,
  }
end

---The stages of each ring, and a loader's share of a patch.
---@param p Values
---@param method PackingMethod
---@param task ConvTask
---@param tiling Tiling
---@param device Values
---@return table? nothing if shared memory is too small
function pipeline.footprint(p, method, task, tiling, device)
  local g, passes, f = task.g, tiling.box.schedule, grains(p, method, task, tiling)
  local in_pass = ceil_div(f.slabs, passes.passes * f.piece)
  f.bunch = f.piece * math.max(1, math.min(in_pass, LEAST_BUNCH_BYTES // (f.piece * f.tap_bytes)))
  local rounds, bunch_bytes = ceil_div(tiling.tiles, device.sm_count), f.bunch * f.tap_bytes
  local sum_bytes = 4 * math.min(p.filters, ceil_div(g.outputs, 8) * 8) * (passes.phases * p.positions + 16)
  local of_filters = f.chunks * f.slabs * f.tap_bytes + f.tail_slabs * f.tap_bytes // f.depth
  f.weight_bytes = g.groups * ceil_div(g.outputs, p.filters) * of_filters
  f.sum_stages, f.patch_stages, f.weight_stages = 1, 2, bunch_bytes > MOST_PIECE_BYTES and 2 or 3
  local ring_bytes = math.min(f.weight_stages * bunch_bytes, f.weight_bytes)
  local bytes = 512 + 8 * p.filters + task.finisher_bytes(p.filters, tiling.box) + sum_bytes + 2 * f.patch_bytes
    + ceil_div(2, f.chunks) * f.tail_bytes + ring_bytes
  if bytes > device.max_shared_bytes then return nil end
  local function takes(more, most)
    local fits = bytes + more <= most
    bytes = fits and bytes + more or bytes
    return fits
  end
  if rounds > 1 and takes(sum_bytes, device.max_shared_bytes) then f.sum_stages = 2 end
  local streamed_bytes = rounds * of_filters // (passes.sets * p.slices)
  local is_reused = f.weight_bytes <= math.max(ring_bytes, streamed_bytes // 2, 16 << 10)
  if is_reused and takes(f.weight_bytes - ring_bytes, device.max_shared_bytes) then f.weight_stages = 0 end
  local most = bytes > SPARING_BYTES and device.max_shared_bytes - (4 << 10) or SPARING_BYTES
  local steps = rounds * ceil_div(f.chunks, p.slices) * passes.passes / passes.sets
  while f.weight_stages > 0 and f.weight_stages < MOST_BUNCHES and (f.weight_stages + 1) * bunch_bytes <= RING_BYTES
    and takes(bunch_bytes, most) do
    f.weight_stages = f.weight_stages + 1
  end
  while f.patch_stages < math.min(4, steps)
    and takes(f.patch_bytes + (f.patch_stages % f.chunks == 0 and f.tail_bytes or 0), most) do
    f.patch_stages = f.patch_stages + 1
  end
  f.shared_bytes, f.loaded = bytes, tiling.box.loaded
  local each = ceil_div(f.loaded, 128 * p.loaders - (f.weight_stages > 0 and 32 or 0))
  f.batches = ceil_div(each, math.max(1, math.min(8, (f.most_held + 2) // (f.channels + f.in_tail + 2))))
  f.slots = ceil_div(each, f.batches)
  return f
end

---In microseconds. Each role and each shared resource has a time for the average tile, in cycles, and the longest
---mostly hides the others. The numbers are fitted to an H200's times of about 40 variants of each of 85 convolutions.
---@param p Values
---@param method PackingMethod
---@param task ConvTask
---@param tiling Tiling
---@param f table its footprint
---@param device Values
---@return number
function pipeline.time(p, method, task, tiling, f, device)
  local g, tile, passes, H = task.g, tiling.box, tiling.box.schedule, ranking.HOPPER
  local chunks, rounds = ceil_div(f.chunks, p.slices), ceil_div(tiling.tiles, device.sm_count)
  local steps, slabs = chunks * passes.passes / passes.sets, chunks * f.slabs / passes.sets
  local outputs = g.images * g.groups * g.outputs * g.axes[1].output * g.axes[2].output * g.axes[3].output * p.slices
    / tiling.tiles
  local pieces, in_piece = slabs / f.piece, f.piece * f.depth * f.units / passes.phases * (2 * method.parts - 1)
  local flushes = (method.parts - 1) * f.units / passes.phases * (60 + tiling.columns)
  local function piece_cycles(wgmmas)
    return math.max(wgmmas * ranking.wgmma_cycles(tiling.columns), 125) + 12 + flushes
  end
  local products = math.max(pieces * piece_cycles(in_piece), f.weight_stages > 0 and 195 * slabs / f.bunch or 0)
  -- A piece of the tail is one slab.
  local tail_slabs, in_slab = f.tail_slabs / passes.sets, in_piece / (f.piece * f.depth)
  products = products + tail_slabs * piece_cycles(in_slab)
  local putting = 275 + 3.25 * tiling.sums

  local computing = task.is_computed and 6 or task.channel_cost > 0 and 3 + task.channel_cost / f.slots or 0
  local channels = f.channels + f.in_tail / chunks
  local per_position = 23 + channels * ((method.scaled and 8.8 or 2.65) * method.parts + computing)
    + (f.tail and (6 + 2 * method.parts * f.tail.copies) / chunks or 0)
  local loading = steps * (290 + f.batches * (900 + 2.2 * f.slots * per_position))
    * (f.shared_bytes > SPARING_BYTES and 1.11 or 1)
  local finishing = outputs * (task.instructions + (tile.classes > 1 and 2 or 0)) / 128
    * (task.needs and 0.93 or 0.61) * (1 + 2 / (tiling.other_registers - 40))
  -- Finishers wait for shared memory while wgmma reads it.
  local operands = (pieces * in_piece + tail_slabs * in_slab) * (16 + tiling.columns / 4)
  local finishers = 830 + math.max(finishing * (1 + 1.8 / p.finishers), outputs * 0.11 / p.finishers) + 0.35 * operands
    + (task.has_residual and outputs * 0.5 / p.finishers or 0)

  local weights = f.weight_stages > 0 and (slabs + tail_slabs / f.depth) * f.tap_bytes or 0
  local read = steps * f.loaded * (g.axes[3].in_stride / passes.residues + box.ROW_COST / tile.pitch) * channels
    * task.input_bytes
  local written = 4 * outputs * task.stored
  local spread = written * g.axes[3].out_stride / passes.together[3] -- with the gaps for other phases
  local l2 = 0.43 * (weights + read + 1.6 * spread) / ranking.l2_bytes_per_cycle(tiling.tiles, device)
  local shared = operands + 4.6 * tiling.sums + outputs / 32
    + (weights + 1.5 * read + steps * (f.patch_bytes + f.tail_bytes / chunks) + 1.6 * spread) / 128
  local issued = finishing + steps * f.loaded * per_position / 66 + 2.3 * tiling.sums
  local is_run = tile.is_flat or tile.across == 1
  local inputs = g.images * g.groups * g.inputs * g.axes[1].input * g.axes[2].input * g.axes[3].input
  local wasted = tile.waste * written * tiling.tiles
    + inputs * task.input_bytes * READ_RUN_COST / ((is_run and tile.plane or tile.pitch) * passes.residues)
  local memory = 0.75 * (task.bytes + wasted) / rounds * H.cycles_per_us / H.memory_bytes_per_us
  local sum = 0
  for _, cycles in ipairs { products + putting, loading, finishers + (2 - f.sum_stages) * putting, l2, shared,
                            1.2 * issued, memory } do
    sum = sum + cycles ^ 3.2
  end
  local first = 2000 + loading / math.max(steps, 1) + math.max(products, loading) + putting + math.max(finishers, l2)
  local launches = 2 + (method.scaled and 2 or 0) + (p.slices > 1 and 1 or 0)
  return (ranking.overlapped(first, memory) + (rounds - 1) * sum ^ (1 / 3.2)) / H.cycles_per_us + launches * H.launch_us
    + (p.slices > 1 and 8 * outputs * tiling.tiles / H.memory_bytes_per_us or 0)
end

return pipeline
