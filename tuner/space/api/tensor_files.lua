-- Finds a tensor's elements in a .npy, safetensors or headerless file. The GPU worker reads them and converts them.
local check = require "tuner.space.api.check"
local elements = require "tuner.space.api.elements"
local native = require "native"

-- A checkpoint of ten thousand tensors has a header of one megabyte.
local MAX_HEADER_BYTES = 16 << 20

local NPY_TYPES = { f2 = "f16", f4 = "f32", f8 = "f64", i1 = "i8", i2 = "i16", i4 = "i32", i8 = "i64", u1 = "u8",
                    u2 = "u16", u4 = "u32", u8 = "u64", b1 = "u8" }

-- The least magnitude that rounds to infinity.
local OVERFLOW = { f16 = 0x1.ffep15, bf16 = 0x1.ffp127, f32 = 0x1.ffffffp127, f64 = math.huge }

---@class TensorFile
---@field format "npy"|"safetensors"|"binary"
---@field path string as the script wrote it
---@field name string?
---@field must_be_finite boolean?

---@class StoredTensor
---@field type string
---@field shape integer[]
---@field offset_bytes integer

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
  return { type = NPY_TYPES[code], shape = shape, offset_bytes = after - 1 + length }
end

---@type table<string, { entries: table, data_offset: integer }>
local safetensors_headers = {}

---@param path string
---@return { entries: table, data_offset: integer }
local function safetensors_header(path)
  local start, file_bytes = native.read_bytes(path, 0, 9)
  local length = #start == 9 and start:sub(9) == "{" and string.unpack("<i8", start)
  if start:sub(1, 4) == "PK\3\4" then
    check.fail("it is not a safetensors file but a zip archive, as torch.save and numpy.savez write; save the " ..
               "tensors with safetensors, or each with numpy.save")
  elseif not length or length < 2 or length > MAX_HEADER_BYTES then
    check.fail("it is not a safetensors file")
  elseif 8 + length > file_bytes then
    check.fail("it is cut short: %d of %d bytes of its header are there", file_bytes - 8, length)
  end
  local entries = native.parse_json(native.read_bytes(path, 8, length))
  entries.__metadata__ = nil
  return { entries = entries, data_offset = 8 + length }
end

-- A wrapped model's checkpoint has every name after a prefix, such as "module.".
---@param name string
---@param entries table
---@return any never
local function fail_missing(name, entries)
  for _, stored in ipairs(check.sorted_keys(entries)) do
    if stored:sub(-#name - 1) == "." .. name then
      check.fail("the file has no tensor of that name, but has '%s'; save it without the prefix", stored)
    end
  end
  return check.unknown(name, entries, "tensor")
end

function readers.safetensors(file, tensor)
  local header = safetensors_headers[file.path] or safetensors_header(file.path)
  safetensors_headers[file.path] = header
  local name = file.name or tensor.name
  local entry = check.type(header.entries[name] or fail_missing(name, header.entries), "table", "its entry")
  local element_type = entry.dtype == "BOOL" and "u8" or tostring(entry.dtype):lower()
  local range, bytes = check.list(entry.data_offsets, "data_offsets"), 1.0
  for _, size in ipairs(check.list(entry.shape, "its shape")) do
    bytes = bytes * check.whole(size, "a size", 0)
  end
  bytes = bytes * elements.bytes(check.choice(element_type, elements.names, "element type"))
  if check.whole(range[2], "its end", 0) - check.whole(range[1], "its start", 0) ~= bytes then
    check.fail("the data_offsets of '%s' do not match its shape and type", name)
  end
  return { type = element_type, shape = entry.shape, offset_bytes = header.data_offset + range[1] }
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
               bits > infinity and "NaN" or bits == infinity and "infinite" or "too large for " .. tensor.type)
  end
end

---@param file TensorFile
---@param tensor Buffer
---@return table
local function locate(file, tensor)
  local stored = readers[file.format](file, tensor)
  local sizes, count = squeezed(stored.shape)
  if count ~= tensor.count or #tensor.shape > 1 and sizes ~= squeezed(tensor.shape) then
    check.fail("its shape is [%s], not [%s]", table.concat(stored.shape, ", "), table.concat(tensor.shape, ", "))
  elseif elements.is_float(stored.type) and not elements.is_float(tensor.type) then
    check.fail("it holds %s, which %s cannot hold", stored.type, tensor.type)
  end
  local path, digest = native.digest_bytes(file.path, stored.offset_bytes, tensor.count * elements.bytes(stored.type))
  if file.must_be_finite and elements.is_float(stored.type) then
    check_finite(file.path, stored, tensor)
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

return tensor_files
