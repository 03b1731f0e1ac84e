-- A plan under construction: actions on buffers that have no memory yet. Finishing it puts results straight into
-- their tensors where that is safe, lets the other buffers share scratch, and gathers the kernels into sources.
local buffers = require "tuner.script.api.buffers"
local dialect = require "tuner.fusion.dialect"
local index = require "tuner.fusion.index"
local kernels = require "tuner.fusion.kernels"
local steps = require "tuner.script.api.steps"

---@class LoweredBuffer
---@field type string
---@field count integer
---@field tensor? table the task's buffer that this one is
---@field slot? { bytes: integer, busy_until: integer, scratch?: table } or the scratch that it borrows
---@field first? integer the first action that uses it
---@field last? integer

---@alias Pointer { buffer: LoweredBuffer, offset: integer }

---@class Builder
---@field private real string
---@field private rounding? table
---@field private actions table[]
---@field private tensors table<table, LoweredBuffer>
---@field private temporaries LoweredBuffer[] in the order of their first use
local Builder = {}
Builder.__index = Builder

-- A network's hundreds of kernels then compile on several cores, each source within a second or two.
local KERNELS_PER_SOURCE = 48

---@param real string the type that kernels compute in
---@param rounding? table the buffer that is each kernel's first argument, if its graph has rounding's marks
---@return Builder
function Builder.new(real, rounding)
  return setmetatable({ real = real, rounding = rounding, actions = {}, tensors = {}, temporaries = {} }, Builder)
end

---@param type string
---@param shape integer[]
---@param inner? integer the dimension that varies fastest
---@return Storage
function Builder.allocate(type, shape, inner)
  local count = 1
  for _, size in ipairs(shape) do count = count * size end
  return { buffer = { type = type, count = count }, offset = 0, shape = shape, strides = index.strides(shape, inner) }
end

---@param tensor table
---@return LoweredBuffer
function Builder:buffer_of(tensor)
  self.tensors[tensor] = self.tensors[tensor] or { type = tensor.type, count = tensor.count, tensor = tensor }
  return self.tensors[tensor]
end

---@param action Kernel|{ operation: string, attributes: table, pointers: (Pointer|false)[] }
function Builder:add(action)
  table.insert(self.actions, action)
  for _, pointer in ipairs(action.pointers) do
    local buffer = pointer and pointer.buffer
    if buffer then
      if not buffer.first and not buffer.tensor then table.insert(self.temporaries, buffer) end
      buffer.first, buffer.last = buffer.first or #self.actions, #self.actions
    end
  end
end

---Makes `tensor` end up with the contents of `buffer`. Call it after everything that reads the tensor was added.
---@param buffer LoweredBuffer a temporary of the tensor's type and count
---@param tensor table
function Builder:deliver(buffer, tensor)
  local old = self:buffer_of(tensor)
  local hazards = self.actions[buffer.first].not_in_place
  if not old.last or old.last < buffer.first or (old.last == buffer.first and hazards and not hazards[old]) then
    buffer.tensor = tensor
  else
    self:add { copy_bytes = tensor.bytes, pointers = { { buffer = buffer, offset = 0 }, { buffer = old, offset = 0 } } }
  end
end

---The smallest free slot that is large enough, or else the largest, which will grow.
---@param slots table[]
---@param action integer
---@param bytes integer
---@return table?
local function free_slot(slots, action, bytes)
  local fitting, largest
  for _, slot in ipairs(slots) do
    if slot.busy_until < action then
      if slot.bytes >= bytes and (not fitting or slot.bytes < fitting.bytes) then fitting = slot end
      if not largest or slot.bytes > largest.bytes then largest = slot end
    end
  end
  return fitting or largest
end

---@param temporaries LoweredBuffer[]
local function assign_scratch(temporaries)
  local slots = {}
  for _, buffer in ipairs(temporaries) do
    if not buffer.tensor then
      local bytes = buffer.count * dialect.types[buffer.type].bytes
      local slot = free_slot(slots, buffer.first, bytes)
      if not slot then
        slot = { bytes = 0 }
        slots[#slots + 1] = slot
      end
      buffer.slot, slot.bytes, slot.busy_until = slot, math.max(slot.bytes, bytes), buffer.last
    end
  end
  for _, slot in ipairs(slots) do slot.scratch = buffers.scratch("u8", slot.bytes) end
end

---@param pointer Pointer|false
---@return table
local function address(pointer)
  if not pointer then return buffers.nullptr end
  local buffer = pointer.buffer
  if buffer.tensor then return buffer.tensor:at(pointer.offset) end
  return buffer.slot.scratch:at(pointer.offset * dialect.types[buffer.type].bytes)
end

---@param actions table[]
---@param real string
---@param rounds boolean
---@return table<string, { name: string, source: { code: string } }> by each kernel's text
local function gather_sources(actions, real, rounds)
  local found, sources, count = {}, {}, 0
  for _, action in ipairs(actions) do
    if action.text and not found[action.text] then
      if count % KERNELS_PER_SOURCE == 0 then sources[#sources + 1] = { dialect.prelude(real, rounds) } end
      count = count + 1
      local name, source = "fused_" .. count, sources[#sources]
      found[action.text] = { name = name, source = source }
      source[#source + 1] = ('extern "C" __global__ void %s(%s%s'):format(
        name, rounds and "const Rounding *rounding, " or "", action.text)
    end
  end
  for _, source in ipairs(sources) do source.code = table.concat(source, "\n") end
  return found
end

---@return table[] steps
function Builder:finish()
  assign_scratch(self.temporaries)
  local compiled, list = gather_sources(self.actions, self.real, self.rounding ~= nil), {}
  for i, action in ipairs(self.actions) do
    local arguments = {}
    for position, pointer in ipairs(action.pointers) do arguments[position] = address(pointer) end
    if action.text then
      arguments[#arguments + 1] = action.items
      if self.rounding then table.insert(arguments, 1, self.rounding) end
      local kernel = compiled[action.text]
      list[i] = steps.launch { code = kernel.source.code, kernel = kernel.name, defines = {}, grid = action.grid,
                               block = kernels.BLOCK_THREADS, args = arguments }
    elseif action.operation then
      list[i] = steps.library { operation = action.operation, attributes = action.attributes, buffers = arguments }
    else
      list[i] = steps.copy { from = arguments[1], to = arguments[2], bytes = action.copy_bytes }
    end
  end
  return list
end

return Builder
