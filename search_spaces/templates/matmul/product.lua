-- What the families share that run a region as C = A B^T on the cores in kernels/gemm: `batch` products, with A of
-- m x k and B of n x k.
local lines = require "templates.matmul.lines"

local product = {}

---A and B, as stacks of matrices. A shorter stack than the batch is gone through again and again. A linear layer may
---have several B, whose rows follow one another.
---@alias OperandsOf fun(region: Region): Node, Node, ...

---@class Operand
---@field node Node
---@field view View?
---@field batches integer
---@field rows integer
---@field is_windows boolean of a convolution
---@field along_k boolean whether its neighbours in memory are neighbours in k

---@alias Operands fun(region: Region): Operand[]

product.DIMENSIONS = { "batch", "m", "n", "k" }
product.MOST_FEW = 8 -- rows on the short side of a skinny product
product.REDONE_COLUMNS = 64 -- of one warp in the launch that redoes tiles
product.SLICE_COUNTS = { 1, 2, 4, 8, 16, 32, 64, 128 }

local BYTES = { f64 = 8, i64 = 8, u64 = 8, f32 = 4, i32 = 4, u32 = 4, f16 = 2, bf16 = 2, i16 = 2, u16 = 2 }
local MIN_SLICE_K, LONG_STRIDE = 64, 4
local ADDED_VALUES = 512 -- in a block of add_slices, where that leaves enough blocks
local DEFAULT_GROUP, DEFAULT_GROUP_VALUES = 16, 32
-- Scratch is reused only after a launch that is not dependent, and beside this much work overlap gains nothing.
local MOST_OVERLAPPED_SCRATCH_BYTES = 32 << 20

---@param node Node
---@param context table
---@return boolean
function product.is_in_floats(node, context)
  return context.arithmetic(node) == "f32" and (node.type == "f32" or node.type == "f16" or node.type == "bf16")
end

---The kernels count rows, columns and tiles in 32 bits.
---@param s Values
---@return boolean
function product.fits_indices(s)
  return math.max(s.m, s.n, s.k, product.tile_count(s, 32, 32)) < 1 << 30
end

---@generic T
---@param compute fun(region: Region): T
---@return fun(region: Region): T
local function remembered(compute)
  local known = setmetatable({}, { __mode = "k" })
  return function(region)
    known[region] = known[region] or compute(region)
    return known[region]
  end
end

---@param operands_of OperandsOf
---@return Operands
function product.described_by(operands_of)
  return remembered(function(region)
    local operands = {}
    for i, node in ipairs { operands_of(region) } do
      local view = region:view(node)
      if view and view.strides[1] == 0 then
        node = ref.slice(node, 1, 0, 1)
        view = region:view(node)
      end
      local contiguous, is_windows = region:contiguous_dims(node), i == 2 and region.anchor.op == "conv" and not view
      -- Neighbouring windows are near each other, unless a long stride parts them.
      local strides = is_windows and region.anchor.attributes.stride
      local along_rows = contiguous[2] or strides and strides[#strides] < LONG_STRIDE
      operands[i] = { node = node, view = view, batches = node.shape[1],
                      rows = node.shape[2], is_windows = is_windows,
                      along_k = contiguous[3] or not along_rows }
    end
    return operands
  end)
end

---@param type string
---@return integer
function product.bytes_of(type)
  return BYTES[type] or 1
end

---The product itself. It is the anchor, unless that is a gate.
---@param region Region
---@return Node
function product.node_of(region)
  return region.match.product or region.anchor
end

---@param region Region
---@return Node[]
function product.weights_of(region)
  return { table.unpack(region.operands, 2, 1 + (region.match.weight_count or 1)) }
end

---Adds the macros of kernels/gemm/weights.cuh, and B_EARLY.
---@param defines Values
---@param weights Node[]
---@param dim integer along which they follow one another
---@param region Region
function product.describe_weights(defines, weights, dim, region)
  defines.WEIGHTS, defines.B_EARLY = #weights, true
  defines.SECOND_START = weights[2] and weights[1].shape[dim] or 0
  defines.THIRD_START = weights[3] and weights[1].shape[dim] + weights[2].shape[dim] or 0
  for _, weight in ipairs(weights) do defines.B_EARLY = defines.B_EARLY and region:is_constant(weight) end
end

---Adds the functors and the macro of kernels/templates/matmul/gate.cuh.
---@param code Functors
---@param defines Values
---@param region Region
---@param width integer
function product.add_gate(code, defines, region, width)
  local match, s = region.match, region.match.sizes
  defines.GATED = match.halved ~= nil
  if match.halved then
    code:load("halved", match.halved, { shape = { s.m, 2 * s.n }, width = width, given = { match.product } })
    code:load("gate", region.anchor, { shape = { s.m, s.n }, width = width, given = { match.first, match.second } })
  end
end

---What the tensor cores may multiply, unscaled and in one part, for the fewest bytes: nothing in the class fp32, unless
---the values have 16 bits anyway.
---@param region Region
---@param precision string
---@return "bf16"|"fp16"|nil
function product.narrow_type(region, precision)
  local type = region.match.product and region.match.product.type or
    region.operands[1].type == region.operands[2].type and region.operands[1].type
  if type == "f16" or precision == "fp16" and type ~= "bf16" then return "fp16" end
  return (type == "bf16" or precision == "bf16") and "bf16" or nil
end

---@param s Values
---@param tile_m integer
---@param tile_n integer
---@return integer
function product.tile_count(s, tile_m, tile_n)
  return s.batch * ((s.m - 1) // tile_m + 1) * ((s.n - 1) // tile_n + 1)
end

---The most slices of k that give each of `blocks` no more than one tile's slice.
---@param tiles integer
---@param k integer
---@param blocks integer
---@return integer
function product.slices_to_fill(tiles, k, blocks)
  local most = 1
  for _, slices in ipairs(product.SLICE_COUNTS) do
    if tiles * slices > blocks or k < MIN_SLICE_K * slices then break end
    most = slices
  end
  return most
end

---Whether so many slices fill idle multiprocessors: neither more than `blocks` in all, nor under a quarter of those
---that one wave has room for.
---@param slices integer
---@param tiles integer
---@param k integer
---@param blocks integer
---@param device Values
---@return boolean
function product.slices_suit(slices, tiles, k, blocks, device)
  return slices <= product.slices_to_fill(tiles, k, blocks)
    and 4 * slices >= product.slices_to_fill(tiles, k, device.sm_count)
end

---Whether there are many products, each of about one tile. A portable core then computes each operand only once.
---@param s Values
---@param device Values
---@return boolean
function product.are_many_small(s, device)
  return math.max(s.m, s.n) <= 128 and s.batch >= 4 * device.sm_count
end

---Whether a portable core is worth a trial. On Hopper it can win only by needing no launch before it, or by its small
---tiles.
---@param region Region
---@param device Values
---@return boolean
function product.suits_portable_core(region, device)
  local s = region.match.sizes
  return math.min(s.m, s.n) > product.MOST_FEW // 2 and not (region.match.is_layer or region.match.lines)
    and (device.arch ~= 90 or s.batch * s.m * s.n * s.k <= 1 << 30 or math.min(s.m, s.n, s.k) <= 32
         or product.are_many_small(s, device))
end

---@param s Values
---@param region Region
---@param unit string
---@param parts integer an operand in two parts takes three products
---@return table
function product.work(s, region, unit, parts)
  local columns = region.match.halved and 2 * s.n or s.n
  return { bytes = region.bytes, flops = 2.0 * s.batch * s.m * columns * s.k * (2 * parts - 1),
           unit = unit == "bf16" and "fp16" or unit }
end

---Whether a plan's first launch overlaps the one before it.
---@param device Values
---@param scratch_bytes integer
---@return boolean
function product.overlaps(device, scratch_bytes)
  return device.arch >= 90 and scratch_bytes <= MOST_OVERLAPPED_SCRATCH_BYTES
end

---@param ... any[]
---@return any[]
function product.joined(...)
  local all = {}
  for _, list in ipairs { ... } do table.move(list, 1, #list, #all + 1, all) end
  return all
end

---Adds the functors and the macros of kernels/templates/matmul/operands.cuh.
---@param code Functors
---@param defines Values
---@param operands Operand[]
function product.add_operands(code, defines, operands)
  for i, operand in ipairs { operands[1], operands[2] } do
    local along, prefix = operand.along_k and 3 or 2, i == 1 and "A" or "B"
    local width = operand.node.shape[along] % 4 == 0 and 4 or 1
    code:load(prefix:lower(), operand.node, { shape = operand.node.shape, along = along, width = width })
    defines[prefix .. "_ALONG_K"], defines[prefix .. "_WIDTH"] = operand.along_k, width
    defines[prefix .. "_BATCHES"] = operand.batches
  end
end

---@param region Region
---@return Buffer|table values one for each column, such as a bias, which are worth a prefetch
---@return integer bytes of each; 0 if there are none
local function column_values(region)
  local n = region.match.sizes.n
  for _, tensor in ipairs(region.arguments) do
    if tensor.count == n and tensor.bytes <= 4 * n and tensor ~= region.output then return tensor, tensor.bytes // n end
  end
  return nullptr, 0
end

---Room for the sums of each slice, and the launch that adds them up and finishes the region.
---@param region Region
---@param slices integer
---@param device Values
---@return Buffer? partials, Step? add_slices neither if there is one slice
function product.partial_sums(region, slices, device)
  if region.match.lines then return lines.partials(region, device) end
  if slices == 1 then return nil end
  local code, count = region:functors(), region.anchor.count
  local values = count > ADDED_VALUES * device.sm_count // 2 and ADDED_VALUES or ADDED_VALUES // 4
  local width = count % 4 == 0 and count >= ADDED_VALUES * device.sm_count and 4 or 1
  local partials, columns, column_bytes = scratch("f32", slices, count), column_values(region)
  code:epilogue("finish", { shape = { count }, width = width })
  code:store("store", { shape = { count }, width = width })
  return partials, launch {
    code = code:source "templates/matmul/add_slices.cuh",
    kernel = "add_slices",
    grid = ceil_div(count, values),
    block = values // width,
    dependent = device.arch >= 90,
    defines = { WIDTH = width, SLICES = slices, COLUMN_BYTES = column_bytes },
    args = { partials, i64(count), columns, region.match.sizes.n, table.unpack(region.arguments) },
  }
end

---@class Core
---@field name "simt"|"mma"|"hopper"|"scaling"|"pingpong"
---@field first_args any[] those before the sizes
---@field slices integer
---@field partials Buffer?
---@field store_width integer the most columns in one store
---@field exchanges boolean? lanes trade sums, so that a store covers 32 values of a row or more
---@field group_values integer? the most sums that are finished before the first is stored
---@field group integer? rows of tiles that are taken together
---@field swapped boolean? the operands are given in the other order, and the core forms the transpose
---@field launch table the other fields of the launch

---@param core Core
---@param operands Operand[]
---@param s Values
---@param region Region
---@return Step
function product.launch(core, operands, s, region)
  local code, fields, width = region:functors(), core.launch, core.store_width
  local defines, columns, column_bytes = fields.defines, column_values(region)
  while s.n % width ~= 0 and not defines.OVERLAP do width = width // 2 end
  local reduced = region.match.lines
  defines.PARTIAL = core.partials ~= nil and not reduced
  defines.FINISHES = not core.partials and (not reduced or reduced.form ~= nil)
  if reduced then lines.add(code, defines, region, width) end
  if defines.FINISHES then
    local access = { shape = defines.OVERLAP and { s.batch * s.m, s.n } or { s.batch, s.m, s.n }, width = width,
                     is_peeled = defines.OVERLAP ~= nil }
    code:epilogue("finish", access)
    code:store("store", access)
  end
  product.add_gate(code, defines, region, width)
  if defines.FUSED_OPERANDS then product.add_operands(code, defines, operands) end
  defines.BATCHES, defines.A_BATCHES, defines.B_BATCHES = s.batch, operands[1].batches, operands[2].batches
  defines.STORE_WIDTH, defines.DEPENDENT = width, true
  defines.SWAPPED, defines.GROUP_VALUES = core.swapped or false, core.group_values or DEFAULT_GROUP_VALUES
  defines.JOINED_ROWS = core.exchanges and math.max(2, 8 // width) or 1
  defines.COLUMN_BYTES = defines.PARTIAL and 0 or column_bytes
  fields.code = code:source "templates/matmul/epilogue.cuh" .. ('#include "gemm/%s.cuh"\n'):format(core.name)
  fields.kernel = "gemm_" .. core.name
  fields.args = product.joined(core.first_args, { operands[1].rows, core.swapped and s.m or s.n, s.k, core.slices },
                               { core.group or DEFAULT_GROUP, core.partials or nullptr, columns }, region.arguments)
  return launch(fields)
end

---Whether the portable cores can read both operands by themselves.
---@param operands Operand[]
---@param s Values
---@return boolean
function product.are_dense(operands, s)
  for _, operand in ipairs(operands) do
    local view = operand.view
    if not view or view.type ~= "f32" or view.offset % 4 ~= 0 then return false end
    if view.strides[2] ~= s.k or view.strides[3] ~= 1 then return false end
  end
  return s.batch == 1
end

---A portable core's first arguments.
---@param operands Operand[]
---@param s Values
---@return any[]
function product.addresses(operands, s)
  if not product.are_dense(operands, s) then return { nullptr, nullptr } end
  return { operands[1].view.address, operands[2].view.address }
end

return product
