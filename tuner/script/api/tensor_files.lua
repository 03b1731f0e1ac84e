-- Finds a tensor's elements in a .npy, safetensors or headerless file. The GPU worker reads them and converts them.
local check = require "tuner.base.check"
local elements = require "tuner.script.api.elements"
local native = require "native"
local safetensors = require "tuner.script.api.safetensors"

-- NumPy itself refuses a header of more than 10,000 bytes.
local MAX_HEADER_BYTES = 1 << 20

local NPY_TYPES = { f2 = "f16", f4 = "f32", f8 = "f64", i1 = "i8", i2 = "i16", i4 = "i32", i8 = "i64", u1 = "u8",
                    u2 = "u16", u4 = "u32", u8 = "u64", b1 = "u8", c8 = "f32", c16 = "f64" }

-- The least magnitude that rounds to infinity.
local OVERFLOW = { f16 = 0x1.ffep15, bf16 = 0x1.ffp127, f32 = 0x1.ffffffp127, f64 = math.huge,
                   f8e4m3 = 464, f8e5m2 = 61440 }

---@class TensorFile
---@field format "npy"|"safetensors"|"binary"
---@field path string as the script wrote it
---@field name string?
---@field must_be_finite boolean?
---@field at_shape string? the task's sizes, for a file that must serve every shape

---@class StoredTensor
---@field type string
---@field shape integer[]
---@field offset_bytes integer
---@field is_complex boolean? each element of `shape` is then two of `type`
---@field path string? of the shard that holds it

local tensor_files = {}

---@type table<string, fun(file: TensorFile, tensor: Buffer): StoredTensor>
local readers = {}

function readers.npy(file)
  local start = native.read_bytes(file.path, 0, 12)
  if start:sub(1, 2) == "PK" then
    check.fail("it is an .npz archive; save each array with numpy.save")
  elseif #start < 12 or start:sub(1, 6) ~= "\x93NUMPY" then
    check.fail("it is not a .npy file")
  elseif start:byte(7) < 1 or start:byte(7) > 3 then
    check.fail("version %d of the .npy format is not supported", start:byte(7))
  end
  local length, after = string.unpack(start:byte(7) == 1 and "<I2" or "<I4", start, 9)
  local header = native.read_bytes(file.path, after - 1, math.min(length, MAX_HEADER_BYTES)):gsub('"', "'")
  local order, code = header:match("'descr'%s*:%s*'([<>|=]?)([^']*)'")
  local sizes, shape, long_sides = header:match("'shape'%s*:%s*%(([%dL%s,]*)%)"), {}, 0
  if not sizes then
    check.fail("its header is damaged")
  elseif not NPY_TYPES[code] then
    check.fail("its element type '%s' is not supported", code or "record")
  elseif order == ">" then
    check.fail("it is big-endian; save array.astype('<%s')", code)
  end
  for size in sizes:gmatch("%d+") do
    shape[#shape + 1] = tonumber(size)
    long_sides = long_sides + (shape[#shape] > 1 and 1 or 0)
  end
  if long_sides > 1 and header:find("'fortran_order'%s*:%s*True") then
    check.fail("it is in Fortran order; save numpy.ascontiguousarray(array)")
  end
  return { type = NPY_TYPES[code], shape = shape, offset_bytes = after - 1 + length,
           is_complex = code:sub(1, 1) == "c" }
end

function readers.safetensors(file, tensor)
  return safetensors.find(file.path, file.name or tensor.name)
end

function readers.binary(file, tensor)
  local _, file_bytes = native.read_bytes(file.path, 0, 0)
  if file_bytes ~= tensor.bytes then
    check.fail("it has %d bytes, but %d elements of %s take %d", file_bytes, tensor.count, tensor.type, tensor.bytes)
  end
  return { type = tensor.type, shape = tensor.shape, offset_bytes = 0 }
end

-- The sizes that are not 1, and their product.
---@param shape integer[]
---@return string, number
local function squeezed(shape)
  local sizes, count = {}, 1.0
  for _, size in ipairs(shape) do
    sizes[#sizes + 1], count = size ~= 1 and size or nil, count * size
  end
  return table.concat(sizes, ","), count
end

---@param path string
---@param stored StoredTensor of floats
---@param tensor Buffer
local function check_finite(path, stored, tensor)
  local width = elements.bytes(stored.type)
  local infinity = tonumber(elements.scalar(stored.type, math.huge).bits)
  local least = OVERFLOW[tensor.type] < OVERFLOW[stored.type] and
    tonumber(elements.scalar(stored.type, OVERFLOW[tensor.type]).bits) or infinity
  local index, bits = native.find_magnitude(path, stored.offset_bytes, tensor.count * width, width, least)
  if index then
    check.fail("element %d is %s", index,
               (bits > infinity or bits == infinity and stored.type == "f8e4m3") and "NaN" or
               bits == infinity and "infinite" or "too large for " .. tensor.type)
  end
end

---@param shape integer[]
---@param tensor Buffer
---@return boolean
local function has_shape(shape, tensor)
  local sizes, count = squeezed(shape)
  return count == tensor.count and (#tensor.shape <= 1 or sizes == squeezed(tensor.shape))
end

-- A complex array's parts may have a last dimension of their own, as in torch.view_as_real, or double the last one, as
-- in NumPy's view.
---@param stored StoredTensor
---@param tensor Buffer
---@param at_shape string?
local function check_shape(stored, tensor, at_shape)
  local shape, doubled = { table.unpack(stored.shape) }, { table.unpack(stored.shape) }
  if stored.is_complex then
    doubled[math.max(#shape, 1)], shape[#shape + 1] = 2 * (shape[#shape] or 1), 2
  end
  if not has_shape(shape, tensor) and not has_shape(doubled, tensor) then
    check.fail("its shape is [%s]%s, not [%s]%s", table.concat(shape, ", "),
               stored.is_complex and " as real and imaginary parts" or "", table.concat(tensor.shape, ", "),
               at_shape and " as at --shape " .. at_shape or "")
  end
end

---@param file TensorFile
---@param tensor Buffer
---@return table
local function locate(file, tensor)
  local stored = readers[file.format](file, tensor)
  stored.type = stored.type == "bool" and "u8" or stored.type
  check_shape(stored, tensor, file.at_shape)
  if elements.is_float(stored.type) and not elements.is_float(tensor.type) then
    check.fail("it holds %s, which %s cannot hold", stored.type, tensor.type)
  end
  local path, digest = native.digest_bytes(stored.path or file.path, stored.offset_bytes,
                                           tensor.count * elements.bytes(stored.type))
  if file.must_be_finite and elements.is_float(stored.type) then
    check_finite(path, stored, tensor)
  end
  return { path = path, digest = digest, offset_bytes = stored.offset_bytes, stored = stored.type }
end

-- Where `tensor`'s elements are, as a distribution encodes it. A tensor of one dimension takes any shape of its count.
---@param file TensorFile
---@param tensor Buffer
---@return table
function tensor_files.locate(file, tensor)
  local found, result = pcall(locate, file, tensor)
  if not found then
    check.fail("'%s' from %s: %s", tensor.name, file.path, result)
  end
  return result
end

-- The values that round to an element of the type: from the first on, and below the second.
---@param element_type string
---@return number, number
local function range_of(element_type)
  local bits = element_type == "bool" and 1 or 8 * elements.bytes(element_type)
  if elements.is_float(element_type) then
    return -OVERFLOW[element_type] * (1 - 0x1p-53), OVERFLOW[element_type]
  end
  local low = elements.is_signed_integer(element_type) and -2.0 ^ (bits - 1) or 0
  return low - 0.5, low + 2.0 ^ bits - 0.5
end

-- The scale at which each was last found to fit: every input set asks again.
---@type table<table, number>
local fitting = setmetatable({}, { __mode = "k" })

-- Refuses an integer in a file, or a number of `values`, that would wrap round or become infinite in `tensor`.
---@param located table from locate, or the stored values
---@param tensor Buffer
---@param distribution Distribution
function tensor_files.check_range(located, tensor, distribution)
  local file, scale = distribution.file, distribution.scale
  if fitting[located] == scale or file and elements.is_float(located.stored) or
      located.stored == tensor.type and scale == 1 then
    return
  end
  local low, limit = range_of(tensor.type)
  if tensor.type == "i64" and not file then -- as a double, math.maxinteger is 2^63, and the conversion saturates
    limit = limit * (1 + 0x1p-52)
  end
  local index, value = native.find_outside(located.path, located.offset_bytes,
                                           tensor.count * elements.bytes(located.stored), located.stored, scale, low,
                                           limit)
  if index then
    check.fail("'%s' from %s: element %d is %s, which %sdoes not fit %s", tensor.name,
               file and file.path or "its values", index, value, scale ~= 1 and ("times %s "):format(scale) or "",
               tensor.type)
  end
  fitting[located] = scale
  if file and scale == 1 and not elements.is_float(tensor.type) and
      elements.bytes(located.stored) + elements.bytes(tensor.type) == 16 then
    located.stored = tensor.type -- the same bits, which a conversion through a double would round
  end
end

-- The file that --weights gives `tensor`: its NAME.npy in a folder, or else a safetensors checkpoint.
---@param weights Weights
---@param tensor Buffer
---@return "npy"|"safetensors" format
---@return string path
function tensor_files.of_weight(weights, tensor)
  local path = ("%s/%s.npy"):format(weights.path, tensor.name)
  if weights.is_folder and (pcall(native.read_bytes, path, 0, 0) or #safetensors.files_in(weights.path) == 0) then
    return "npy", path
  end
  return "safetensors", weights.path
end

return tensor_files
