-- kernels/gemm/pingpong.cuh, which hides its epilogue and takes several weights, as a HopperCore.
local cores = require "templates.matmul.cores"
local packing = require "templates.matmul.packing"
local product = require "templates.matmul.product"

local pingpong = {}

local BOX_ROWS, LEAST_BOX_ROWS, TRANSPOSED_BOX_ROWS = { 128, 96, 64 }, 32, 64
local MOST_SUMS, MOST_REDUCED_SUMS = 192, 128 -- in one thread; more would spill

---Whether several weights, or the halves of a gate, can be one operand.
---@param weights Weights
---@param type string
---@param device Values
---@return boolean
function pingpong.can_join(weights, type, device)
  return device.arch == 90 and product.bytes_of(type) == 2
    and weights.granule >= (weights.layout == "along_k" and LEAST_BOX_ROWS or TRANSPOSED_BOX_ROWS)
end

---@param p Values
---@return integer in one thread
local function sum_count(p)
  return p.tile_m * p.tile_n // (p.core == "turns" and 128 or 256)
end

---@param p Values
---@param operands Operand[]
---@return boolean
local function is_transposed(p, operands)
  return packing.inner_in_place(packing.method_of(p), operands, 2) == 2
end

function pingpong.allows(p, operands, _, region)
  local halves, own_rows = region.match.halved and 2 or 1, p.tile_m // (p.core == "turns" and 1 or 2)
  local most_sums = region.match.lines and MOST_REDUCED_SUMS or MOST_SUMS
  return (own_rows == 64 or own_rows == 128) and sum_count(p) <= most_sums and (halves == 1 or p.slices == 1)
    and p.tile_n // halves % (is_transposed(p, operands) and TRANSPOSED_BOX_ROWS or LEAST_BOX_ROWS) == 0
end

function pingpong.ring(p, _, device)
  local stage_bytes = (p.tile_m + p.tile_n) * 128 + cores.BARRIER_BYTES
  local stages = math.max(3, math.min(cores.MOST_STAGES, device.max_shared_bytes // stage_bytes))
  return { stages = stages, shared_bytes = stages * stage_bytes }
end

---A thread's neighbouring columns: 16 bytes of the result, where B's rows can be interleaved for that.
---@param p Values
---@param operands Operand[]
---@param s Values
---@param region Region
---@return integer
local function run_length(p, operands, s, region)
  local b, run = operands[2], p.slices == 1 and region.output.bytes <= 2 * region.output.count and 8 or 4
  local inner = packing.inner_in_place(packing.method_of(p), operands, 2)
  if inner == 2 or inner and b.batches > 1 and b.view.strides[1] ~= b.rows * b.view.strides[2] then return 2 end
  while run > 2 and s.n % (4 * run) ~= 0 do run = run // 2 end
  return run
end

---@param map table the fields of a tensor map with k in its rows
---@param run integer
---@param box_rows integer
---@param bytes integer of one value
---@return table
local function interleaved(map, run, box_rows, bytes)
  local pitch, group = map.strides and map.strides[1] or map.dims[1] * bytes, 4 * run
  map.dims, map.box = { map.dims[1], 8, run // 2, map.dims[2] * (map.dims[3] or 1) // group },
                      { map.box[1], 8, run // 2, box_rows // group }
  map.strides = { run // 2 * pitch, pitch, group * pitch }
  return map
end

---Whether the epilogue reads something as large as the result, such as a residual. Its loads should all be in flight.
---@param region Region
---@param s Values
---@return boolean
local function reads_tiles(region, s)
  local is_operand = {}
  for _, operand in ipairs { region.operands[1], table.unpack(product.weights_of(region)) } do
    is_operand[(region:view(operand) or {}).buffer or operand] = true
  end
  for _, tensor in ipairs(region.arguments) do
    if tensor ~= region.output and not is_operand[tensor] and tensor.count >= s.m * s.n then return true end
  end
  return false
end

function pingpong.describe(p, operands, s, region, device)
  local ring, run = pingpong.ring(p, operands, device), run_length(p, operands, s, region)
  local method = packing.method_of(p)
  local tile_n, box_rows, weights = region.match.halved and p.tile_n // 2 or p.tile_n, nil, {}
  for _, rows in ipairs(BOX_ROWS) do
    local divides = tile_n % rows == 0 and p.tile_n // rows % p.multicast == 0
    box_rows = box_rows or divides and (not region.match.is_layer or region.match.granule % rows == 0) and rows or nil
  end
  box_rows = is_transposed(p, operands) and TRANSPOSED_BOX_ROWS or box_rows or LEAST_BOX_ROWS
  local defines = {
    TILE_M = p.tile_m, TILE_N = tile_n, TURNS = p.core == "turns", OPERAND = method.type, MULTICAST = p.multicast,
    BOX_ROWS = box_rows, TRANSPOSED_B = is_transposed(p, operands), RUN = run, STAGES = ring.stages,
    SHARED_BYTES = ring.shared_bytes,
  }
  for i = 2, #operands do weights[i - 1] = operands[i].node end
  product.describe_weights(defines, weights, 2, region)
  defines.B_EARLY = defines.B_EARLY and packing.inner_in_place(method, operands, 2) ~= nil
  return {
    name = "pingpong", row_bytes = 128, group = cores.GROUP_ROWS // (p.tile_m * p.multicast),
    store_width = run == 2 and p.exchange and 4 or run, group_values = reads_tiles(region, s) and p.tile_n // 2 or 32,
    arguments = function(prepared)
      local maps = {}
      for i, map in ipairs(prepared.maps) do
        map.box[2] = i > 1 and box_rows or map.box[2]
        maps[i] = tensor_map(i > 1 and run > 2 and interleaved(map, run, box_rows, packing.value_bytes(method)) or map)
      end
      return maps
    end,
    launch = { grid = cores.even_grid(p, operands, s, device), block = 384, shared_bytes = ring.shared_bytes,
               cluster = p.multicast > 1 and p.multicast or nil, defines = defines },
  }
end

return pingpong
