-- How operands reach the Hopper core: by TMA from where they are, or after kernels/templates/matmul/pack.cuh.
local product = require "templates.matmul.product"

local packing = {}

---@class PackingMethod
---@field type "tf32"|"fp16"|"bf16" what the tensor cores multiply
---@field parts integer 2 for a high and a low part, and three products
---@field reads? string the type of tensor that TMA can take as it is
---@field scaled? boolean each row is scaled into fp16's range
---@field inline? boolean the core makes the two parts
---@field converts? boolean the core reads A as fp32, and makes its fp16 in registers
---@field is_direct? boolean nothing passes through registers, and wgmma itself transposes a B of 16 bits

---@type table<string, PackingMethod>
packing.METHODS = {
  split_fp16 = { type = "fp16", parts = 2, scaled = true },
  inline_split_fp16 = { type = "fp16", parts = 2, scaled = true, converts = true },
  split_tf32 = { type = "tf32", parts = 2 },
  inline_split_tf32 = { type = "tf32", parts = 2, reads = "f32", inline = true },
  scaled_fp16 = { type = "fp16", parts = 1, scaled = true },
  inline_scaled_fp16 = { type = "fp16", parts = 1, scaled = true, converts = true },
  tf32 = { type = "tf32", parts = 1, reads = "f32" },
  fp16 = { type = "fp16", parts = 1, reads = "f16" },
  converted_fp16 = { type = "fp16", parts = 1, converts = true },
  bf16 = { type = "bf16", parts = 1, reads = "bf16" },
}

---@type table<string, PackingMethod>
local DIRECT = {}
for _, name in ipairs { "tf32", "fp16", "bf16" } do
  DIRECT[name] = setmetatable({ is_direct = true }, { __index = packing.METHODS[name] })
end

packing.PHASES, packing.SKEWED_PITCH = 4, 72 -- see kernels/gemm/scaling.cuh

local BLOCK, STRIP, SCALE_PADDING = 256, 64, 256
local MOST_ITEMS, MOST_SPANS = 8, 256

---@param method PackingMethod
---@return integer
function packing.value_bytes(method)
  return method.type == "tf32" and 4 or 2
end

---@param p Values of the family `hopper`
---@return PackingMethod
function packing.method_of(p)
  return p.core ~= "general" and DIRECT[p.operands] or packing.METHODS[p.operands]
end

---The dimension of an operand that TMA reads in place: 3 for k, 2 for the rows, or none if it is packed. The first
---operand can pass through registers, where fp32 values are transposed, split and scaled.
---@param method PackingMethod
---@param operands Operand[]
---@param i integer
---@return integer?
function packing.inner_in_place(method, operands, i)
  local view = operands[i].view
  local in_registers = i == 1 and (method.converts or method.type == "tf32" and not (method.inline or method.is_direct))
  if not view or view.type ~= (in_registers and "f32" or method.reads) then return nil end
  local transposes = in_registers or i > 1 and method.is_direct and method.type ~= "tf32"
  local inner, aligned = transposes and view.strides[2] == 1 and 2 or 3, 16 // product.bytes_of(view.type)
  local pitch = view.strides[5 - inner]
  local may_be_skewed = in_registers and method.scaled and view.shape[5 - inner] >= packing.PHASES
  return view.strides[inner] == 1 and pitch >= view.shape[inner]
    and (may_be_skewed or (view.strides[1] | pitch | view.offset) % aligned == 0) and inner or nil
end

---Whether the first operand is read in place, though not all of its rows start at a multiple of 16 bytes.
---@param method PackingMethod
---@param operands Operand[]
---@return boolean
function packing.is_skewed(method, operands)
  local view, inner = operands[1].view, method.converts and packing.inner_in_place(method, operands, 1)
  return inner and view and (view.strides[1] | view.strides[5 - inner] | view.offset) % packing.PHASES > 0 or false
end

---Whether it is packed row by row, and so read once even where it is scaled.
---@param operand Operand
---@param k integer
---@return boolean
function packing.is_by_rows(operand, k)
  return operand.along_k and k <= 4 * BLOCK * math.max(MOST_ITEMS, operand.batches * operand.rows // 4)
end

---@param operand Operand
---@param k integer
---@param padded_k integer
---@param device Values
---@return { lanes: integer, items: integer, spans: integer, blocks: integer }
local function share_out(operand, k, padded_k, device)
  if packing.is_by_rows(operand, k) then
    local lanes = padded_k <= 128 and 8 or padded_k <= 4 * 32 * MOST_ITEMS and 32 or BLOCK
    return { lanes = lanes, items = math.min(ceil_div(padded_k, 4 * lanes), MOST_ITEMS), spans = 1,
             blocks = operand.batches * ceil_div(operand.rows, BLOCK // lanes) }
  end
  local strips, tiles = operand.batches * ceil_div(operand.rows, STRIP), ceil_div(k, STRIP)
  local spans = ceil_div(tiles, ceil_div(tiles, math.min(MOST_SPANS, ceil_div(8 * device.sm_count, strips))))
  return { lanes = 0, items = 1, spans = spans, blocks = strips * spans }
end

---@class Prepared
---@field maps table[] for each operand, the fields of a tensor map
---@field scales any[] of A and B
---@field steps Step[] the launches that write them

---@param method PackingMethod
---@param p Values
---@param row_bytes integer
---@param operands Operand[]
---@param flags Buffer? to be cleared
---@param s Values
---@param region Region
---@param device Values
---@return Prepared
function packing.prepare(method, p, row_bytes, operands, flags, s, region, device)
  local bytes = packing.value_bytes(method)
  local step_k = row_bytes // bytes
  local padded_k = round_up(s.k, step_k)
  local defines = { OPERAND = method.type, PARTS = method.parts, SCALED = method.scaled or false,
                    BATCHES = s.batch }
  local prepared = { maps = {}, scales = {}, steps = {} }
  local args, blocks, scratch_bytes, measures = {}, { 0, 0 }, 0, false
  for i, operand in ipairs(operands) do
    local share, scales, maxima, packed = { lanes = BLOCK, items = 1, spans = 1 }, nullptr, nullptr, nullptr
    local map = { dims = { s.k, operand.rows, operand.batches }, swizzle = row_bytes,
                  box = { step_k, i == 1 and p.tile_m or p.tile_n // p.multicast, 1 } }
    local inner, prefix = packing.inner_in_place(method, operands, i), i == 1 and "A" or "B"
    if inner then
      local strides, own_bytes = operand.view.strides, product.bytes_of(operand.view.type)
      if own_bytes > bytes then map.box[1], map.swizzle = 128 // own_bytes, 128 end
      if inner == 2 then map.dims[1], map.dims[2], map.box[2] = operand.rows, s.k, step_k end
      map.buffer, map.type = operand.view.address, p.operands == "tf32" and inner == 3 and "tf32" or nil
      map.strides = { strides[5 - inner] * own_bytes,
                      (strides[1] > 0 and strides[1] or strides[5 - inner] * map.dims[2]) * own_bytes }
    else
      share, map.dims[1] = share_out(operand, s.k, padded_k, device), method.parts * padded_k
      packed = scratch(bytes == 4 and "f32" or "f16", operand.batches, operand.rows, map.dims[1])
      map.buffer, blocks[i], scratch_bytes = packed, share.blocks, scratch_bytes + packed.bytes
    end
    if method.scaled and not inner then
      scales = scratch("f32", operand.batches, round_up(operand.rows, 2) + SCALE_PADDING, 2)
      if share.spans > 1 then maxima, measures = scratch("f32", share.blocks, STRIP), true end
    end
    if s.batch == 1 then map.dims[3], map.box[3], map.strides = nil, nil, map.strides and { map.strides[1] } end
    prepared.maps[i], prepared.scales[i] = map, scales
    defines[prefix .. "_LANES"], defines[prefix .. "_ITEMS"] = share.lanes, share.items
    defines[prefix .. "_EARLY"] = maxima == nullptr and region:is_constant(operand.node)
    if i <= 2 then args = product.joined(args, { packed, scales, maxima, operand.rows, share.spans }) end
  end
  if scratch_bytes == 0 then return prepared end
  local code = region:functors()
  product.add_operands(code, defines, operands)
  args = product.joined(args, { blocks[1], s.k, step_k, flags or nullptr, flags and flags.count or 0 },
                        region.arguments)
  for i, kernel in ipairs(measures and { "measure", "pack" } or { "pack" }) do
    prepared.steps[i] = launch {
      code = code:source "templates/matmul/pack.cuh", kernel = kernel, grid = blocks[1] + blocks[2], block = BLOCK,
      dependent = i > 1 or product.overlaps(device, scratch_bytes), defines = defines, args = args,
    }
  end
  return prepared
end

return packing
