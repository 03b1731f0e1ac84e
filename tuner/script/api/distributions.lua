-- How an input's values are drawn. The GPU draws them; only `values` is worked out here.
local check = require "tuner.base.check"
local native = require "native"
local tensor_files = require "tuner.script.api.tensor_files"

---@class Distribution
---@field kind "normal"|"uniform"|"integers"|"constant"|"values"|"file"
---@field a number? the mean, the low end or the constant
---@field b number? the deviation or the high end
---@field scale number
---@field is_ramped boolean?
---@field source (table|function)? of `values`
---@field file TensorFile?
local methods = {}

local distributions = {}
local new
new, distributions.is_distribution = check.class("distribution", methods)

---@param original any
---@return Distribution
local function copy_of(original)
  if not distributions.is_distribution(original) then
    check.fail("call this method with a colon, as in normal(0, 1):times(2)")
  end
  local copy = {}
  for key, value in next, original do
    copy[key] = value
  end
  return new(copy)
end

methods.times = native.anchored(function(self, factor)
  local copy = copy_of(self)
  copy.scale = copy.scale * check.finite(factor, "the factor")
  return copy
end)

methods.ramped = native.anchored(function(self)
  local copy = copy_of(self)
  copy.is_ramped = distributions.is_random(copy)
  return copy
end)

---@param distribution Distribution
---@return boolean
function distributions.is_random(distribution)
  return distribution.b ~= nil
end

---@param kind string
---@param low number
---@param high number
---@return Distribution
local function between(kind, low, high)
  if low > high then
    check.fail("%s(%s, %s): the low end is above the high end", kind, low, high)
  end
  return new { kind = kind, a = low, b = high, scale = 1 }
end

---@param mean number?
---@param deviation number?
---@return Distribution
function distributions.normal(mean, deviation)
  if check.finite(deviation or 1, "the deviation") < 0 then
    check.fail("the deviation must not be negative")
  end
  return new { kind = "normal", a = check.finite(mean or 0, "the mean"), b = deviation or 1, scale = 1 }
end

---@param low number
---@param high number
---@return Distribution
function distributions.uniform(low, high)
  return between("uniform", check.finite(low, "the low end"), check.finite(high, "the high end"))
end

---@param low integer
---@param high integer
---@return Distribution
function distributions.integers(low, high)
  return between("integers", check.whole(low, "the low end"), check.whole(high, "the high end"))
end

---@param value number
---@return Distribution
function distributions.constant(value)
  return new { kind = "constant", a = check.finite(value, "the constant"), scale = 1 }
end

---@param source number[]|fun(index: integer, random: fun(): number): number
---@return Distribution
function distributions.values(source)
  if type(source) ~= "function" then
    check.list(source, "the argument of values")
  end
  return new { kind = "values", source = source, scale = 1 }
end

---@param format "npy"|"safetensors"|"binary"
---@param path string
---@param name string? within a safetensors file
---@return Distribution
function distributions.file(format, path, name)
  local file = { format = format, path = check.type(path, "string", "the path"),
                 name = check.optional(name, "string", "the tensor's name") }
  return new { kind = "file", file = file, scale = 1 }
end

---@param name string
---@return fun(): number
local function generator_for(name)
  local state = 0
  for i = 1, #name do
    state = state * 257 + name:byte(i)
  end
  return function()
    state = state + 0x9E3779B97F4A7C15
    local bits = (state ~ state >> 30) * 0xBF58476D1CE4E5B9
    bits = (bits ~ bits >> 27) * 0x94D049BB133111EB
    return ((bits ~ bits >> 31) >> 11) * 2.0 ^ -53
  end
end

---@param source table|function
---@param tensor Buffer
---@return table
local function store_values(source, tensor)
  if type(source) == "table" and #source ~= tensor.count then
    check.fail("'%s' has %d elements, but its list of values has %d", tensor.name, tensor.count, #source)
  end
  local random, chunks, chunk = generator_for(tensor.name), {}, {}
  for index = 0, tensor.count - 1 do
    local value
    if type(source) == "table" then
      value = source[index + 1]
    else
      value = source(index, random)
    end
    if type(value) ~= "number" or value - value ~= 0 then
      check.fail("element %d of '%s' must be a finite number, not %s", index, tensor.name, check.show(value))
    end
    chunk[#chunk + 1] = value
    if #chunk == 128 or index == tensor.count - 1 then
      chunks[#chunks + 1] = string.pack("<" .. ("d"):rep(#chunk), table.unpack(chunk))
      chunk = {}
    end
  end
  local path, digest = native.store(table.concat(chunks))
  return { path = path, digest = digest, offset_bytes = 0, stored = "f64" }
end

---@param distribution Distribution
---@param tensor Buffer
---@param stored table<any, table> this tensor's values so far, by their source: every set sees the same ones
---@return table
function distributions.encode(distribution, tensor, stored)
  local source = distribution.source or distribution.file
  if source and not stored[source] then
    stored[source] = distribution.file and tensor_files.locate(distribution.file, tensor) or
      store_values(source, tensor)
  end
  local file = stored[source]
  if file then
    tensor_files.check_range(file, tensor, distribution)
  end
  return { kind = file and "file" or distribution.kind, a = distribution.a or 0, b = distribution.b or 0,
           scale = distribution.scale, ramped = distribution.is_ramped or false, file = file }
end

return distributions
