-- Element types, and scalars as the bits that a kernel receives.
local check = require "tuner.base.check"
local element_types = require "tuner.base.element_types"

local elements = {}

elements.names = { "f32", "f64", "f16", "bf16", "i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64", "bool",
                   "f8e4m3", "f8e5m2" }

---@param element_type string
---@return integer
function elements.bytes(element_type)
  return element_types[element_type].bytes
end

---@param element_type string
---@return boolean
function elements.is_float(element_type)
  return element_types[element_type].kind == "float"
end

---@param element_type string
---@return boolean
function elements.is_signed_integer(element_type)
  return element_types[element_type].kind == "signed"
end

-- Rounds to nearest, ties to even. f8e4m3 uses its last exponent for numbers too, and overflows to NaN.
---@param value number
---@param element_type string a float of 8 or 16 bits
---@return integer
local function short_float_bits(value, element_type)
  local fraction_bits, sign_bit = element_types[element_type].fraction_bits, 1 << 8 * elements.bytes(element_type) - 1
  local nan, top_exponent = sign_bit - 1, sign_bit >> fraction_bits + 1
  local overflow = element_type == "f8e4m3" and nan or nan >> fraction_bits << fraction_bits
  if value ~= value then
    return nan
  end
  local bits = string.unpack("<i8", string.pack("<d", value))
  local sign, least_exponent = bits < 0 and sign_bit or 0, 2 - top_exponent
  local exponent = math.max((bits >> 52 & 0x7FF) - 1023, least_exponent)
  if exponent > top_exponent then
    return sign | overflow
  end
  local steps = math.abs(value) / 2.0 ^ (exponent - fraction_bits)
  local rounded = math.tointeger((steps + 2.0 ^ 52) - 2.0 ^ 52)
  return sign | math.min(((exponent - least_exponent) << fraction_bits) + rounded, overflow)
end

---@param element_type string
---@param value any
---@return integer
local function integer_bits(element_type, value)
  local width = element_type == "bool" and 1 or 8 * elements.bytes(element_type)
  value = width == 1 and type(value) == "boolean" and (value and 1 or 0) or value
  local whole = math.type(value) == "integer" and value or check.whole(value, "a value of type " .. element_type)
  local shifted = elements.is_signed_integer(element_type) and whole + (1 << (width - 1)) or whole
  if width < 64 and shifted >> width ~= 0 then
    check.fail("%d does not fit %s%s", whole, element_type, width > 1 and "; write i64(...) to pass a long long" or "")
  end
  return whole & (-1 >> (64 - width))
end

---@class Scalar
---@field type string
---@field bits string

local new_scalar
new_scalar, elements.is_scalar = check.class("scalar")

---@param element_type string
---@param value any
---@return Scalar
function elements.scalar(element_type, value)
  local bits
  if type(value) == "userdata" and not elements.is_float(element_type) then -- a size being traced for an export
    local width = element_type == "bool" and 1 or math.min(8 * elements.bytes(element_type), 53)
    local low = elements.is_signed_integer(element_type) and -(1 << (width - 1)) or 0
    return new_scalar { type = element_type, bits = value:within(low, low + (1 << width) - 1) }
  elseif not elements.is_float(element_type) then
    bits = integer_bits(element_type, value)
  else
    check.type(value, "number", "a value of type " .. element_type)
    if element_type == "f32" then
      bits = string.unpack("<I4", string.pack("<f", value))
    elseif element_type == "f64" then
      bits = string.unpack("<i8", string.pack("<d", value))
    else
      bits = short_float_bits(value, element_type)
    end
  end
  return new_scalar { type = element_type, bits = ("0x%x"):format(bits) }
end

-- The scalar that a plain Lua value stands for, if any.
---@param value any
---@return Scalar?
function elements.implied(value)
  if type(value) == "boolean" then
    return elements.scalar("u8", value and 1 or 0)
  elseif type(value) == "number" or type(value) == "userdata" then
    return elements.scalar(math.type(value) == "float" and "f32" or "i32", value)
  end
  return elements.is_scalar(value) and value or nil
end

return elements
