-- How kernels/templates/channels_last/conv.cuh cuts a convolution up, and how long that takes.
local layer = require "templates.channels_last.layer"
local product = require "templates.matmul.product"
local ranking = require "templates.matmul.ranking"

local tiling = {}

tiling.STORED_AS = { tf32 = "f32", fp16 = "f16", bf16 = "bf16" }

local MOST_STAGES, MOST_TAPS, MOST_PATCH_ROWS = 8, 49, 16 -- the last in one thread
local MOST_STAGE_ROWS = 192 -- of filters, where a stage holds a row of taps
local L2_BYTES, MOST_SM_BYTES = 28, 48 -- in a cycle, for each SM when all read, and for one alone
local SPARE_BYTES = 1024 + 1024 + 128 -- the driver's, alignment, and the barriers

local ceil_div = require("templates.sizes").ceil_div

---The positions of the padded planes, and the kernel's macros for them.
---@class Planes
---@field images integer
---@field positions integer
---@field halo integer positions that a patch has beyond its tile
---@field defines Values

---@class Layer a convolution as the kernel sees it
---@field conv Node
---@field input Node pixels x groups x inputs
---@field has_taps boolean otherwise the windows are written out, as the inputs of one tap
---@field taps integer
---@field groups integer
---@field inputs integer in a group
---@field outputs integer
---@field vector integer channels in 16 bytes of operands
---@field operands string their type
---@field view View? of the input, if TMA can copy it
---@field along_pixels boolean
---@field is_gathered boolean its channels are loaded one by one
---@field has_prologue boolean
---@field planes table<integer, Planes> by the positions in a tile

---Whether TMA can copy `node`, whose last dimension is the sums', as operands of that type.
---@param region Region
---@param node Node
---@param operands string
---@return View?
function tiling.copyable(region, node, operands)
  local view, type = region:view(node), tiling.STORED_AS[operands]
  local vector = 16 // product.bytes_of(type)
  if not view or view.type ~= type or view.strides[#view.shape] ~= 1 or view.offset % vector ~= 0 then return nil end
  for dim = 1, #view.shape - 1 do
    if view.shape[dim] > 1 and (view.strides[dim] == 0 or view.strides[dim] % vector ~= 0) then return nil end
  end
  return view
end

---@param conv Node
---@param strips integer
---@return Planes
local function padded_planes(conv, strips)
  local x, weight, given = conv.inputs[1].shape, conv.inputs[2].shape, conv.attributes
  local reach_y, reach_x = (weight[3] - 1) * given.dilation[1], (weight[4] - 1) * given.dilation[2]
  local strip = ceil_div(conv.shape[4], strips)
  -- The padding after a row, or a plane, is also that before the next.
  local height = math.max(conv.shape[3], x[3] + given.padding[1])
  local width = strips > 1 and strip + reach_x or math.max(strip, x[4] + given.padding[2])
  return {
    images = x[1], positions = x[1] * strips * height * width, halo = reach_y * width + reach_x,
    defines = { TAPS_Y = weight[3], TAPS_X = weight[4], DILATION_Y = given.dilation[1], DILATION_X = given.dilation[2],
                PAD_Y = given.padding[1], PAD_X = given.padding[2], PLANE_H = height, PLANE_W = width, STRIPS = strips,
                STRIP_W = strip, IN_H = x[3], IN_W = x[4], OUT_H = conv.shape[3], OUT_W = conv.shape[4] },
  }
end

---Narrow strips have more positions that are not outputs, and wide ones a larger halo.
---@param conv Node
---@param tile_m integer
---@return Planes
local function best_planes(conv, tile_m)
  local best, least = nil, math.huge
  for strips = 1, ceil_div(conv.shape[4], 12) do
    local planes = padded_planes(conv, strips)
    local cost = planes.positions * (1 + 0.25 * planes.halo / tile_m)
    if cost < least then best, least = planes, cost end
  end
  return best
end

---@param pixels integer
---@return Planes
local function plain_pixels(pixels)
  local defines = { PAD_Y = 0, PAD_X = 0 }
  local ones = "TAPS_Y TAPS_X DILATION_Y DILATION_X PLANE_H PLANE_W STRIPS STRIP_W IN_H IN_W OUT_H OUT_W"
  for name in ones:gmatch "%S+" do defines[name] = 1 end
  return { images = pixels, positions = pixels, halo = 0, defines = defines }
end

---@type table<Region, Layer>
local layers = setmetatable({}, { __mode = "k" })

---@param region Region
---@param precision string
---@return Layer
function tiling.layer(region, precision)
  if layers[region] then return layers[region] end
  local conv, x = layer.operator(region.match.source), region.operands[1]
  local weight, given, operands = conv.inputs[2], conv.attributes, product.narrow_type(region, precision) or "tf32"
  local groups, inputs, taps = given.groups, weight.shape[2], weight.shape[3] * weight.shape[4]
  local pixels, vector = conv.count // conv.shape[2], operands == "tf32" and 4 or 8
  local contiguous, is_dense = region:contiguous_dims(x), given.stride[1] * given.stride[2] == 1
  local found = { conv = conv, groups = groups, inputs = inputs, outputs = conv.shape[2] // groups, vector = vector,
                  operands = operands, taps = taps, planes = {}, has_prologue = not region:view(x),
                  along_pixels = contiguous[3] and not contiguous[4] or false,
                  is_gathered = not contiguous[4] or inputs % 4 ~= 0 }
  found.has_taps = taps > 1 and taps <= MOST_TAPS and is_dense and inputs >= vector and
    best_planes(conv, 128).halo <= 32 * MOST_PATCH_ROWS - 128
  if found.has_taps or taps == 1 and is_dense and given.padding[1] + given.padding[2] == 0 then
    found.input = ref.reshape(x, -1, groups, inputs)
    found.view = taps == 1 and tiling.copyable(region, found.input, operands) or nil
  else
    local windows = ref.reshape(region:windows(conv), conv.shape[1], groups, inputs, taps, -1)
    found.input, found.inputs = ref.reshape(ref.permute(windows, 1, 5, 2, 4, 3), pixels, groups, -1), inputs * taps
  end
  for _, tile_m in ipairs { 64, 128, 256 } do
    found.planes[tile_m] = found.has_taps and best_planes(conv, tile_m) or plain_pixels(pixels)
  end
  layers[region] = found
  return found
end

---@class Footprint
---@field threads integer
---@field vectors integer in a chunk
---@field boxes integer in a stage
---@field stages integer
---@field rounds integer of the busiest slice
---@field steps integer in a round
---@field patches integer
---@field patch_rows integer in a thread
---@field shared_bytes integer
---@field row_tiles integer
---@field blocks integer

---@param p Values
---@param l Layer
---@param region Region
---@param device Values
---@return Footprint? nothing if it does not fit, or only repeats another configuration
function tiling.footprint(p, l, region, device)
  local planes, threads, vectors = l.planes[p.tile_m], p.tile_m == 64 and 128 or 256, ceil_div(l.inputs, l.vector)
  vectors = vectors <= 2 and 2 or (vectors <= 4 or l.has_taps and vectors <= 12 and vectors > 8) and 4 or 8
  local taps_x, chunks = planes.defines.TAPS_X, ceil_div(l.inputs, vectors * l.vector)
  local boxes = not l.has_taps and p.depth or taps_x * p.tile_n * vectors <= 8 * MOST_STAGE_ROWS and taps_x or 1
  local all_rounds, steps = ceil_div(chunks, p.depth), l.has_taps and l.taps // boxes or 1
  local rounds, patch = ceil_div(all_rounds, p.slices), p.tile_m + planes.halo
  local patches, patch_rows = math.min(2, rounds), l.view and 0 or ceil_div(patch * vectors * p.depth, threads)
  local patch_bytes = l.view and 0 or patches * p.depth * vectors * (patch | 1) * 16
  local stage_bytes = boxes * (p.tile_n + (l.view and p.tile_m or 0)) * 16 * vectors
  local room = math.min(device.max_shared_bytes, device.shared_bytes_per_sm // p.resident) - SPARE_BYTES
  local stages = math.min(MOST_STAGES, rounds * steps, (room - patch_bytes) // stage_bytes)
  local width = layer.width(region, l.outputs)
  local result_bytes = 4 * p.tile_m * (p.tile_n + 8) + (region.match.rows and 16 * width * (threads + 1) or 0)
  local sums = p.tile_m * p.tile_n // threads
  if stages < math.min(2, rounds * steps) or result_bytes > room or sums > 64 or patch_rows > MOST_PATCH_ROWS or
    device.registers_per_sm // (threads * p.resident) < sums + (l.view and 48 or 64) or
    p.depth > (l.has_taps and 1 or chunks) or p.slices > all_rounds or p.slices > 1 and width < 4 or
    p.tile_n > 16 and p.tile_n >= 2 * l.outputs then
    return nil
  end
  local row_tiles = ceil_div(planes.positions, p.tile_m)
  return { threads = threads, vectors = vectors, boxes = boxes, stages = stages, rounds = rounds, steps = steps,
           patches = patches, patch_rows = patch_rows, row_tiles = row_tiles,
           shared_bytes = 1024 + math.max(result_bytes, patch_bytes + stages * stage_bytes),
           blocks = row_tiles * l.groups * ceil_div(l.outputs, p.tile_n) * p.slices }
end

---@param p Values
---@param l Layer
---@param region Region
---@param device Values
---@return number? microseconds
function tiling.estimate(p, l, region, device)
  local f, H = tiling.footprint(p, l, region, device), ranking.HOPPER
  if not f or p.slices > 1 and f.blocks > 3 * p.resident * device.sm_count then return nil end
  -- Of one round of one block, in cycles.
  local boxes, warps = f.steps * f.boxes, f.threads // 128 -- on each of an SM's four schedulers
  local products = boxes * f.vectors // 2 * p.tile_m // 64 * ranking.wgmma_cycles(p.tile_n)
  local bytes = 16 * f.vectors * (boxes * p.tile_n + p.depth * (p.tile_m + l.planes[p.tile_m].halo))
  local of_vector = l.is_gathered and 20 * l.vector or l.has_prologue and 50 or 25
  local instructions = warps * (40 * f.steps + f.patch_rows * of_vector)
  local latency = 400 + (l.has_prologue and 1000 or 700) * ceil_div(f.patch_rows, 8)
  local loading = l.view and 0 or latency + instructions
  local refill = f.stages < f.rounds * f.steps and 900 * f.steps / (f.stages - 1) or 0
  local last_step = products / f.steps -- only that overlaps the next round's loads
  local round = math.max(refill, bytes / MOST_SM_BYTES, math.max(loading, last_step) + products - last_step)
  -- Of the whole block.
  local outputs = p.tile_m * p.tile_n // p.slices
  local finishing = outputs / 128 * (region.match.rows and 12 or 8) + 150 * warps
  local exchange = p.slices > 1 and p.tile_m * p.tile_n / 4 or 0
  local alone = 2600 + f.rounds * round + 2 * finishing + (p.slices > 1 and 1000 + exchange or 0)
  local traffic = (f.rounds * bytes + 1.5 * outputs * region.output.bytes / region.output.count)
    / math.min(MOST_SM_BYTES, L2_BYTES * math.max(1, device.sm_count / f.blocks))
  local busiest = ranking.overlapped(ranking.overlapped(f.rounds * products, traffic),
                                     f.rounds * instructions + finishing) + exchange
  -- A cluster lies in one group of SMs, and some are left over.
  local sm_count = p.slices > 2 and device.sm_count * 10 // 11 or device.sm_count
  -- Those that run beside a layer of one tap are about as large.
  local per_sm = ceil_div(f.blocks * (region.role and l.taps == 1 and 2 or 1), sm_count)
  local cycles = ((per_sm * busiest) ^ 3 + (ceil_div(per_sm, p.resident) * alone) ^ 3) ^ (1 / 3)
  -- A block that leaves no room keeps the next launch from starting early.
  local crowding = (per_sm >= p.resident and 0.5 or 0) + 0.01 * p.resident
  return ranking.overlapped(cycles / H.cycles_per_us, region.bytes / H.memory_bytes_per_us) + H.launch_us + crowding
end

return tiling
