-- Finds a tensor in a safetensors checkpoint: one file, the index of its shards, or a folder that holds either.
local check = require "tuner.base.check"
local elements = require "tuner.script.api.elements"
local native = require "native"

-- The format's own limit.
local MAX_HEADER_BYTES = 100000000
local MAX_ENTRY_BYTES = 1 << 16
-- Among more names than this, none is suggested for one that is missing.
local MOST_SUGGESTED = 200000

local TYPES = { BOOL = "u8", C64 = "f32", F8_E4M3 = "f8e4m3", F8_E5M2 = "f8e5m2" }

-- The first that any file of a folder matches says which files are its checkpoint.
local CHECKPOINT_PATTERNS = { "^model%.safetensors$", "%.safetensors%.index%.json$", "%.safetensors%.index%..*%.json$",
                              "%.safetensors$" }

---@class Listing of a file's header, or of an index
---@field path string
---@field places table<string, integer> by tensor, from native.json_members
---@field count integer
---@field data_offset integer? none in an index

local safetensors = {}

---@param place integer
---@return integer offset
---@return integer length
local function range_at(place)
  return place >> 32, place & 0xFFFFFFFF
end

---@param path string
---@param offset integer
---@param file_bytes integer
---@return Listing
local function read_index(path, offset, file_bytes)
  if file_bytes > MAX_HEADER_BYTES then
    check.fail("the index is larger than the limit of 100 MB")
  end
  local map = native.json_members(path, offset, file_bytes - offset).weight_map or
    check.fail("it is JSON, but has no weight_map, as the index of a sharded checkpoint does")
  local places, count = native.json_members(path, range_at(map))
  return { path = path, places = places, count = count }
end

---@param path string
---@return Listing
local function read_listing(path)
  local start, file_bytes = native.read_bytes(path, 0, 9)
  local mark = start:match("^\xEF\xBB\xBF") or ""
  -- The high bytes of a header's length are zero.
  if start:find("^%s*{[^\0]*$", #mark + 1) then
    return read_index(path, #mark, file_bytes)
  end
  local length = #start == 9 and start:sub(9) == "{" and string.unpack("<i8", start)
  if start:sub(1, 4) == "PK\3\4" then
    check.fail("it is not a safetensors file but a zip archive, as torch.save and numpy.savez write; save the " ..
               "tensors with safetensors, or each with numpy.save")
  elseif start == "version h" then
    check.fail("it is not a safetensors file but a Git LFS pointer; run git lfs pull")
  elseif not length or length < 2 or length >> 40 > 0 then
    check.fail("it is not a safetensors file")
  elseif length > MAX_HEADER_BYTES then
    check.fail("its header has %d bytes, more than the format's limit of 100 MB", length)
  elseif 8 + length > file_bytes then
    check.fail("it is cut short: %d of %d bytes of its header are there", file_bytes - 8, length)
  end
  local places, count = native.json_members(path, 8, length)
  places.__metadata__ = nil
  return { path = path, places = places, count = count, data_offset = 8 + length }
end

---@type table<string, Listing>
local listings = {}

---@param path string
---@return Listing
local function listing_of(path)
  listings[path] = listings[path] or read_listing(path)
  return listings[path]
end

---@type table<string, string[]|false>
local folders = {}

-- The paths of a folder's checkpoint; false unless it is a folder.
---@param path string
---@return string[]|false
function safetensors.files_in(path)
  if folders[path] == nil then
    local names, files = native.list_folder(path), {}
    for _, pattern in ipairs(CHECKPOINT_PATTERNS) do
      for _, name in ipairs(#files == 0 and names or {}) do
        files[#files + 1] = name:find(pattern) and path .. "/" .. name or nil
      end
    end
    folders[path] = names and files or false
  end
  return folders[path]
end

-- Names the file that `read` complains of, unless the user named it.
---@param given string
---@param path string
---@param read function
---@param ... any
---@return any
local function within(given, path, read, ...)
  local ok, result = pcall(read, path, ...)
  return ok and result or check.fail("%s%s", path == given and "" or path:match("[^/]*$") .. ": ", result)
end

-- A wrapped model's checkpoint has every name after a prefix, such as "module.".
---@param name string
---@param searched Listing[]
---@return any never
local function fail_missing(name, searched)
  local names, prefixed, count = {}, nil, 0
  for _, listing in ipairs(searched) do
    count = count + listing.count
  end
  for _, listing in ipairs(count <= MOST_SUGGESTED and searched or {}) do
    for stored in next, listing.places do
      names[stored] = true
      prefixed = stored:sub(-#name - 1) == "." .. name and (not prefixed or stored < prefixed) and stored or prefixed
    end
  end
  if prefixed then
    check.fail("the file has no tensor of that name, but has '%s'; save it without the prefix", prefixed)
  end
  return check.unknown(name, names, "tensor")
end

---@param listing Listing
---@param name string
---@return any
local function entry_in(listing, name)
  local offset, length = range_at(listing.places[name])
  if length > MAX_ENTRY_BYTES then
    check.fail("the entry of '%s' is longer than the limit of 64 KB", name)
  end
  return native.parse_json(native.read_bytes(listing.path, offset, length))
end

---@param path string of a file that holds elements
---@param name string
---@return StoredTensor
local function describe(path, name)
  local listing = listing_of(path)
  if not listing.data_offset or not listing.places[name] then
    check.fail("it has no tensor '%s', though the index says so", name)
  end
  local entry = check.type(entry_in(listing, name), "table", "its entry")
  local element_type, is_complex = TYPES[entry.dtype] or tostring(entry.dtype):lower(), entry.dtype == "C64"
  local range, bytes = check.list(entry.data_offsets, "data_offsets"), is_complex and 2.0 or 1.0
  for _, size in ipairs(check.list(entry.shape, "its shape")) do
    bytes = bytes * check.whole(size, "a size", 0)
  end
  bytes = bytes * elements.bytes(check.choice(element_type, elements.names, "element type"))
  if check.whole(range[2], "its end", 0) - check.whole(range[1], "its start", 0) ~= bytes then
    check.fail("the data_offsets of '%s' do not match its shape and type", name)
  end
  return { type = element_type, shape = entry.shape, offset_bytes = listing.data_offset + range[1], path = path,
           is_complex = is_complex }
end

-- Only the shard that holds the tensor need be there.
---@param path string
---@param name string
---@return StoredTensor
function safetensors.find(path, name)
  local searched, holder = {}, nil
  for i, file in ipairs(safetensors.files_in(path) or { path }) do
    searched[i] = within(path, file, listing_of)
    if holder and searched[i].places[name] then
      check.fail("both %s and %s have '%s'; name one of them", holder.path, file, name)
    end
    holder = searched[i].places[name] and searched[i] or holder
  end
  if #searched == 0 then
    check.fail("the folder has no .safetensors file")
  elseif not holder then
    fail_missing(name, searched)
  end
  local shard = holder.data_offset and holder.path or
    holder.path:gsub("[^/]*$", "", 1) .. check.type(entry_in(holder, name), "string", "its shard in the index")
  return within(path, shard, describe, name)
end

return safetensors
