-- A plan under construction: actions on buffers that have no memory yet. Finishing it puts results straight into
-- their tensors where that is safe, lets the other buffers share scratch, and gathers the kernels into sources.
local dialect = require "tuner.fusion.dialect"
local index = require "tuner.fusion.index"
local memory = require "tuner.graph.memory"

---@class LoweredBuffer
---@field type string
---@field count integer
---@field tensor? table the task's buffer that this one is
---@field bytes? integer
---@field first? integer the first action that uses it
---@field last? integer

---@alias Pointer { buffer: LoweredBuffer, offset: integer }

---An element of a tensor, or a byte of a slot of scratch memory.
---@alias Place { tensor: table?, slot: integer?, offset: integer }

---A launch has `code`, a library call `operation`, a region `subgraph` and a copy `copy_bytes`.
---@class Action
---@field places (Place|false)[] its first arguments
---@field items? integer a launch's last
---@field code? string
---@field kernel? string
---@field grid? integer[]
---@field block? integer
---@field is_dependent? boolean the launch may start before the one before it has ended
---@field is_cooperative? boolean
---@field operation? string
---@field attributes? table
---@field subgraph? Subgraph
---@field subgraphs? Subgraph[] the regions that a launch runs side by side
---@field copy_bytes? integer

---@alias ActionList { actions: Action[], slot_bytes: integer[] }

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
-- Nothing is measured until the reference is compiled, so its sources take about half a second each.
local REFERENCE_SOURCE_BYTES = 20000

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

---@param actions table[]
---@param real string
---@param rounds boolean
---@param qualifier string
---@return table<string, { name: string, source: { code: string } }> by each kernel's text
local function gather_sources(actions, real, rounds, qualifier)
  local found, sources, count, room = {}, {}, 0, 0
  for _, action in ipairs(actions) do
    if action.text and not found[action.text] then
      local size = rounds and #action.text or 1
      if size > room then
        sources[#sources + 1] = { dialect.prelude(real, rounds) }
        room = rounds and REFERENCE_SOURCE_BYTES or KERNELS_PER_SOURCE
      end
      count, room = count + 1, room - size
      local name, source = "fused_" .. count, sources[#sources]
      found[action.text] = { name = name, source = source }
      source[#source + 1] = action.is_dependent and '#include "common/dependent_launch.cuh"' or nil
      source[#source + 1] = ('extern "C" __global__ void %s%s(%s%s'):format(
        qualifier, name, rounds and "const Rounding *rounding, " or "", action.text)
    end
  end
  for _, source in ipairs(sources) do source.code = table.concat(source, "\n") end
  return found
end

---Where a map makes an answer of a buffer that nothing reads later, that buffer is written in the answer's place. In
---float64 it may take a quarter of a GPU.
---@param builder Builder
local function answer_in_place(builder)
  for i = #builder.temporaries, 1, -1 do
    local result = builder.temporaries[i]
    local action = builder.actions[result.first]
    for _, pointer in ipairs(result.tensor and action.not_in_place and action.pointers or {}) do
      local operand = pointer.buffer
      if not operand.tensor and not action.not_in_place[operand] and operand.last == result.first and
        operand.type == result.type and operand.count == result.count then
        operand.tensor = result.tensor
        break
      end
    end
  end
end

---@param block_limit? integer the most threads in a block, where that leaves a thread fewer registers than it may use
---@return ActionList
function Builder:finish(block_limit)
  local scratch, actions = {}, {}
  if self.rounding then answer_in_place(self) end
  local starts, ends = {}, {} -- of the actions that run at the same time as each
  for i, action in ipairs(self.actions) do starts[i] = action.is_beside_previous and starts[i - 1] or i end
  for i = #self.actions, 1, -1 do ends[i] = starts[i + 1] == starts[i] and ends[i + 1] or i end
  for _, buffer in ipairs(self.temporaries) do
    buffer.first, buffer.last = starts[buffer.first], ends[buffer.last]
    buffer.bytes = buffer.count * dialect.types[buffer.type].bytes
    scratch[#scratch + 1] = not buffer.tensor and buffer or nil
  end
  local slots, slot_bytes = memory.plan(scratch)
  local qualifier = block_limit and ("__launch_bounds__(%d) "):format(block_limit) or ""
  local compiled = gather_sources(self.actions, self.real, self.rounding ~= nil, qualifier)
  for i, action in ipairs(self.actions) do
    local kernel = compiled[action.text]
    local places = { kernel and self.rounding and { tensor = self.rounding, offset = 0 } or nil }
    for _, pointer in ipairs(action.pointers) do
      local buffer = pointer and pointer.buffer
      places[#places + 1] = buffer and (buffer.tensor and { tensor = buffer.tensor, offset = pointer.offset } or
        { slot = slots[buffer], offset = pointer.offset * dialect.types[buffer.type].bytes })
    end
    actions[i] = {
      places = places, items = action.items, code = kernel and kernel.source.code, kernel = kernel and kernel.name,
      grid = action.grid, block = action.block, operation = action.operation, attributes = action.attributes,
      copy_bytes = action.copy_bytes, subgraph = action.subgraph, subgraphs = action.subgraphs,
      is_dependent = action.is_dependent, is_cooperative = action.is_cooperative,
    }
  end
  return { actions = actions, slot_bytes = slot_bytes }
end

return Builder
