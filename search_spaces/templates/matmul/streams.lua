-- kernels/templates/matmul/streams.cuh: a few rows times weights that keep streaming from one launch to the next.
local product = require "templates.matmul.product"

local streams = {}

local WARPS, STRIP, SLAB_BYTES, ROW_BYTES, MOST_ROWS = 8, 16, 128, 256, 16
local BLOCK, STAGE_BYTES = 32 * WARPS, WARPS * (STRIP * ROW_BYTES + 8)
local LEAST_ROW_BYTES = 2 * ROW_BYTES -- or most warps would have no share of k
local MOST_SMALL_BYTES, MOST_SUM_BYTES, RESERVED_BYTES = 16 << 10, 17 << 10, 1 << 10
local LEAST_STAGES, USUAL_STAGES = 2, 3
local OPERANDS = { f32 = "tf32", f16 = "fp16", bf16 = "bf16" }

---@param s Values
---@param type string
---@return integer of the few rows in shared memory
local function rows_bytes(s, type)
  return s.m * (round_up(s.k * product.bytes_of(type), ROW_BYTES) + 16)
end

---@param s Values
---@param weights Weights
---@param type string
---@param device Values
---@return boolean
function streams.can_take(s, weights, type, device)
  return device.arch == 90 and s.m <= MOST_ROWS and s.k % 8 == 0 and s.k * product.bytes_of(type) >= LEAST_ROW_BYTES
    and weights.granule >= STRIP
    and rows_bytes(s, type) + LEAST_STAGES * STAGE_BYTES + MOST_SUM_BYTES <= device.max_shared_bytes
end

---@param stages integer
---@param s Values
---@param region Region
---@param device Values
---@return { grid: integer, round: integer, boxes: integer, shared_bytes: integer } `boxes` are the most in one warp
local function layout(stages, s, region, device)
  local strips, halves, type = ceil_div(s.n, STRIP), region.match.halved and 2 or 1, region.operands[2].type
  local grid = math.min(strips, device.sm_count)
  local round = math.min(ceil_div(strips, grid), MOST_ROWS // s.m)
  local sum_bytes = 4 * (round * halves * s.m * STRIP + 2) * WARPS
  return { grid = grid, round = round, shared_bytes = stages * STAGE_BYTES + rows_bytes(s, type) + sum_bytes,
           boxes = ceil_div(strips, grid) * halves * ceil_div(s.k * product.bytes_of(type), WARPS * ROW_BYTES) }
end

---@param device Values
---@return integer bytes of shared memory, of which an SM does not have twice as many
local function over_half(device)
  return device.shared_bytes_per_sm // 2
end

---@param view View of k x n
---@return table
local function weight_map(view)
  local bytes, k, n = product.bytes_of(view.type), table.unpack(view.shape)
  local slab_k = SLAB_BYTES // bytes
  if view.strides[1] == 1 and k % slab_k == 0 then
    return tensor_map { buffer = view.address, dims = { slab_k, n, k // slab_k }, swizzle = SLAB_BYTES,
                        strides = { view.strides[2] * bytes, SLAB_BYTES },
                        box = { slab_k, STRIP, ROW_BYTES // SLAB_BYTES } }
  elseif view.strides[1] == 1 then
    return tensor_map { buffer = view.address, dims = { k, n }, strides = { view.strides[2] * bytes },
                        box = { slab_k, STRIP }, swizzle = SLAB_BYTES }
  end
  return tensor_map { buffer = view.address, dims = { n, k }, strides = { view.strides[1] * bytes },
                      box = { STRIP, ROW_BYTES // bytes }, swizzle = STRIP * bytes }
end

---@param p Values
---@param s Values
---@param region Region
---@param device Values
---@return Step
local function plan(p, s, region, device)
  local code, it, match = region:functors(), layout(p.stages, s, region, device), region.match
  local weights, rows, maps, small_bytes = product.weights_of(region), { shape = { s.m, s.k }, width = 8 }, {}, {}
  local defines = {
    FEW = s.m, DEPTH = s.k, OPERAND = OPERANDS[weights[1].type], STAGES = p.stages, ROUND = it.round,
    CLAIMS = p.claims == "registers",
    TRANSPOSED_B = region:view(weights[1]).strides[1] ~= 1, SHARED_BYTES = it.shared_bytes,
  }
  product.describe_weights(defines, weights, 2, region)
  for i, weight in ipairs(weights) do maps[i] = weight_map(region:view(weight)) end
  for i, tensor in ipairs(region.arguments) do
    small_bytes[i] = tensor ~= region.output and tensor.bytes <= MOST_SMALL_BYTES and tensor.bytes or 0
  end
  defines.SMALL_BYTES = table.concat(small_bytes, ", ")
  if match.normalised then
    defines.EPSILON, defines.CENTRES = ("float(%a)"):format(match.epsilon), match.centres or false
    code:load("held", region.operands[1], rows)
  end
  code:load("left", product.node_of(region).inputs[1], { shape = rows.shape, width = 8, given = { match.normalised } })
  product.add_gate(code, defines, region, 1)
  code:epilogue("finish", { shape = { s.m, s.n } })
  code:store("store", { shape = { s.m, s.n } })
  return launch {
    code = code:source "templates/matmul/streams.cuh", kernel = "streams", grid = it.grid, block = BLOCK,
    shared_bytes = math.max(it.shared_bytes, p.claims == "shared" and over_half(device) or 0), dependent = true,
    prefers_shared = true, defines = defines, args = product.joined(maps, { s.n }, region.arguments),
  }
end

---Blocks are placed wherever room comes free, and two of one launch on an SM would take twice as long. So each claims
---over half of something. Layers with and without a norm alternate, and claim different things, which leaves room on
---every SM for one block of the next launch.
---@param s Values
---@param device Values
---@param region Region
---@return Values
local function start(s, device, _, region)
  local function bytes(stages) return layout(stages, s, region, device).shared_bytes end
  local left_over = device.shared_bytes_per_sm - over_half(device) - 2 * RESERVED_BYTES
  local claims = region.match.normalised and bytes(LEAST_STAGES) <= left_over and "registers" or "shared"
  local room = claims == "registers" and left_over or bytes(LEAST_STAGES) <= over_half(device) and over_half(device) or
    device.max_shared_bytes
  local stages = math.min(USUAL_STAGES, layout(1, s, region, device).boxes)
  return { stages = bytes(stages) <= room and stages or LEAST_STAGES, claims = claims }
end

streams.family = {
  params = { stages = { 1, 2, 3, 4, 6 }, claims = { "shared", "registers" } },
  constraints = {
    has_few_rows = function(region) return region.match.streams == true end,
    ring_fits = function(stages, shape, region, device)
      return layout(stages, shape, region, device).shared_bytes <= device.max_shared_bytes
    end,
  },
  default = start,
  hints = { { stages = 6, claims = "shared" }, { stages = 4, claims = "shared" } },
  plan = plan,
  work = function(_, s, region) return product.work(s, region, OPERANDS[region.operands[2].type], 1) end,
}

return streams
