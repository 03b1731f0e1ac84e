-- Recipes for TMA descriptors. The driver's rules are checked here, where the script's line is known.
local buffers = require "tuner.script.api.buffers"
local check = require "tuner.base.check"
local elements = require "tuner.script.api.elements"

local FIELDS = { "buffer", "dims", "box", "strides", "type", "swizzle", "l2_promotion", "element_strides", "nan_fill" }
local MAX_RANK, MAX_BOX, ALIGNMENT_BYTES = 5, 256, 16

local tensor_maps = {}
local new
new, tensor_maps.is_tensor_map = check.class("tensor map")

---@param list any
---@param count integer
---@param what string
---@return integer[]
local function sizes(list, count, what)
  if #check.list(list, what) ~= count then
    check.fail("%s must have %d elements, not %d", what, count, #list)
  end
  local result = {}
  for i = 1, count do
    result[i] = check.whole(list[i], ("%s[%d]"):format(what, i), 1)
  end
  return result
end

---@param recipe table
---@param address Address
local function check_layout(recipe, address)
  local function aligned(bytes, what)
    if bytes % ALIGNMENT_BYTES > 0 then
      check.fail("a tensor map's %s must be a multiple of %d bytes, not %d", what, ALIGNMENT_BYTES, bytes)
    end
  end
  aligned(address.offset_bytes, "offset")
  for _, stride_bytes in ipairs(recipe.strides_bytes) do
    aligned(stride_bytes, "stride")
  end
  local row_bytes = recipe.box[1] * elements.bytes(recipe.type)
  aligned(row_bytes, "innermost box size")
  if math.max(table.unpack(recipe.box)) > MAX_BOX then
    check.fail("a tensor map's box may be at most %d elements a side", MAX_BOX)
  end
  if recipe.swizzle_bytes > 0 and row_bytes > recipe.swizzle_bytes then
    check.fail("a box row of %d bytes is wider than the swizzle of %d", row_bytes, recipe.swizzle_bytes)
  end
end

---@param fields table
---@return { address: Address, recipe: table }
function tensor_maps.tensor_map(fields)
  check.fields(fields, FIELDS, "tensor_map")
  local address = buffers.extent(fields.buffer, "a tensor map's buffer")
  local rank = #check.list(fields.dims, "dims")
  if rank < 1 or rank > MAX_RANK then
    check.fail("a tensor map has from 1 to %d dimensions, not %d", MAX_RANK, rank)
  end
  local element_type = fields.type == "tf32" and "f32" or fields.type or address.buffer.type
  local dims, dense, ones = sizes(fields.dims, rank, "dims"), {}, { 1 }
  check.choice(element_type, elements.names, "element type")
  for i = 1, rank - 1 do
    dense[i], ones[i + 1] = (dense[i - 1] or elements.bytes(element_type)) * dims[i], 1
  end
  local recipe = {
    type = element_type,
    round_to_tf32 = fields.type == "tf32",
    nan_fill = check.optional(fields.nan_fill, "boolean", "nan_fill"),
    dims = dims,
    strides_bytes = sizes(fields.strides or dense, rank - 1, "strides"),
    box = sizes(fields.box, rank, "box"),
    element_strides = sizes(fields.element_strides or ones, rank, "element_strides"),
    swizzle_bytes = check.choice(fields.swizzle or 0, { 0, 32, 64, 128 }, "swizzle"),
    l2_promotion_bytes = check.choice(fields.l2_promotion or 128, { 0, 64, 128, 256 }, "l2_promotion"),
  }
  check_layout(recipe, address)
  return new { address = address, recipe = recipe }
end

return tensor_maps
