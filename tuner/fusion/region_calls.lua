-- The actions of `auto`'s plan: a call for each region, on the memory of the values that it reads and writes, and
-- launches that write small outputs side by side.
local Builder = require "tuner.fusion.plan_builder"
local Region = require "tuner.fusion.region"
local dialect = require "tuner.fusion.dialect"
local expression = require "tuner.fusion.expression"
local graph = require "tuner.graph.graph"
local index = require "tuner.fusion.index"
local kernels = require "tuner.fusion.kernels"
local launch = require "tuner.fusion.launch"
local subgraph = require "tuner.graph.subgraph"

---@class SmallOutput
---@field node Node
---@field tensor Buffer
---@field target Storage
---@field missing integer how many of the results that it reads are not there yet

---@class RegionCalls
---@field private real string
---@field private builder Builder
---@field private stored table<Node, string>
---@field private homes Homes
---@field private wholes table<Node, Storage> the concatenations that others are slices of
---@field private storages table<Node, Storage> the results so far
---@field private waiting table<Node, SmallOutput[]> by a result that they read
---@field private ready SmallOutput[] that are not written yet
---@field private held table<LoweredBuffer, boolean> what those keep in memory
---@field private held_bytes integer
local Calls = {}
Calls.__index = Calls

local SECTOR_BYTES = 32
local MOST_IN_A_LAUNCH, MOST_POINTERS = 48, 256
-- Small outputs wait for the end, unless they keep this much memory from being used again.
local MOST_HELD_BYTES = 256 << 20

---@param real string
---@param stored table<Node, string> the type of each region's result
---@param homes Homes
---@return RegionCalls
function Calls.new(real, stored, homes)
  return setmetatable({ real = real, builder = Builder.new(real), stored = stored, homes = homes, wholes = {},
                        storages = {}, waiting = {}, ready = {}, held = {}, held_bytes = 0 }, Calls)
end

---@param node Node
---@return Storage?
function Calls:storage_of(node)
  local whole = node.attributes.is_piece and self.storages[node.inputs[1]]
  if whole then
    return { buffer = whole.buffer, offset = whole.offset + node.attributes.start, shape = node.shape, strides = { 1 } }
  end
  return node.tensor and { buffer = self.builder:buffer_of(node.tensor), offset = 0, shape = node.shape,
                           strides = index.strides(node.shape) } or self.storages[node]
end

---@param self RegionCalls
---@param result Node
---@param type string
---@return Subgraph, Node[] sources
local function cut_out(self, result, type)
  return subgraph.cut(result, type, function(node)
    local storage = self:storage_of(node)
    return storage and storage.buffer.type, self.homes.of[node]
  end)
end

---@param self RegionCalls
---@param node Node
---@param home Home
---@return Storage
local function slice_at(self, node, home)
  self.wholes[home.whole] = self.wholes[home.whole] or Builder.allocate(self.stored[home.whole], home.whole.shape)
  local whole = self.wholes[home.whole]
  return { buffer = whole.buffer, offset = home.start * whole.strides[home.whole.attributes.dim], shape = node.shape,
           strides = whole.strides }
end

---@param whole Node a concatenation
---@param part Node
---@param target Storage
---@return Window? nothing where the part is aligned and has no gaps
local function window_in(whole, part, target)
  local rows = graph.product(graph.part(whole.shape, 1, whole.attributes.dim - 1))
  local skipped = target.offset % (SECTOR_BYTES // dialect.types[target.buffer.type].bytes)
  return (rows > 1 or skipped > 0) and part.count < whole.count and
    { rows = rows, pitch = whole.count // rows, skipped = skipped } or nil
end

---The buffers that a map reads elsewhere than at the element that it is about to write.
---@param sub Subgraph
---@param pointers Pointer[]
---@return table<LoweredBuffer, boolean>
local function read_out_of_place(sub, pointers)
  local locate, storages = Region.locator(sub)
  local strides, moved, found = index.strides(sub.result.shape), {}, {}
  for _, read in ipairs(expression.reads(locate, sub.result)) do
    local stays = read.regular and read.offset == 0
    for dim, size in ipairs(sub.result.shape) do stays = stays and (size == 1 or read.strides[dim] == strides[dim]) end
    moved[read.storage] = moved[read.storage] or not stays
  end
  for i, storage in ipairs(storages) do found[pointers[i].buffer] = found[pointers[i].buffer] or moved[storage] end
  return found
end

---@param self RegionCalls
---@param result Node
---@param target Storage
---@param home? Home that the target is at
---@param is_in_place? boolean the target becomes the first operand
---@param role? "leads"|"follows"
local function add_call(self, result, target, home, is_in_place, role)
  local sub, sources = cut_out(self, result, target.buffer.type)
  local pointers, reads_inout = {}, false
  for i, source in ipairs(sources) do
    local storage = self.wholes[source] or self:storage_of(source)
    pointers[i] = { buffer = storage.buffer, offset = source.attributes.is_piece and storage.offset or 0 }
    reads_inout = reads_inout or source.tensor and source.tensor.role == "inout"
  end
  if is_in_place then sub.is_in_place, sub.leaves[1].attributes.name, target.buffer = true, "y", pointers[1].buffer end
  sub.window, sub.role = home and window_in(home.whole, result, target), role
  pointers[#sources + 1] = { buffer = target.buffer, offset = target.offset - (sub.window and sub.window.skipped or 0) }
  local may_overwrite = reads_inout and not home and sub.template == "map"
  self.builder:add { subgraph = sub, pointers = pointers, is_beside_previous = role == "follows",
                     not_in_place = may_overwrite and read_out_of_place(sub, pointers) or nil }
end

---Writes the small outputs that are ready, in plain kernels that run side by side.
---@param self RegionCalls
local function add_small_outputs(self)
  local context = { widens = self.real ~= "f64", block_threads = 128, vector_width = 1, sm_count = 1, tile_size = 1,
                    locate = function(node) return self:storage_of(node) end }
  local parts, hazards, subgraphs, pointer_count = {}, {}, {}, 0
  for i, output in ipairs(self.ready) do
    local part = kernels.map(context, output.node, output.target)
    for _, pointer in ipairs(part.pointers) do
      local buffer = pointer.buffer
      hazards[buffer] = hazards[buffer] or part.not_in_place[buffer] or buffer.tensor ~= output.tensor
    end
    parts[#parts + 1], pointer_count = part, pointer_count + #part.pointers
    subgraphs[#parts] = cut_out(self, output.node, output.tensor.type)
    if i == #self.ready or #parts == MOST_IN_A_LAUNCH or pointer_count > MOST_POINTERS then
      local joined = launch.side_by_side(parts)
      joined.not_in_place, joined.subgraphs = hazards, subgraphs
      self.builder:add(joined)
      parts, hazards, subgraphs, pointer_count = {}, {}, {}, 0
    end
  end
  self.ready, self.held, self.held_bytes = {}, {}, 0
end

---Has an output written beside others, some time after what it reads.
---@param node Node
---@param tensor Buffer
---@param cut Partition
---@return Storage where it will be
function Calls:promise_small(node, tensor, cut)
  local output = { node = node, tensor = tensor, target = Builder.allocate(tensor.type, node.shape), missing = 0 }
  local _, sources = subgraph.cut(node, tensor.type, function(other) return cut.region_of[other] and other.type end)
  for _, source in ipairs(sources) do
    self.waiting[source], output.missing = graph.join(self.waiting[source] or {}, { output }), output.missing + 1
  end
  if output.missing == 0 then table.insert(self.ready, output) end
  return output.target
end

---Adds a region, or for a concatenation the copies of those parts that are not in their places.
---@param result Node
---@param is_in_place boolean it is written over its first operand
---@param role? "leads"|"follows"
function Calls:add_result(result, is_in_place, role)
  local home, copies = self.homes.of[result], self.homes.copies[result]
  local target = home and slice_at(self, result, home) or Builder.allocate(self.stored[result], result.shape)
  for _, copy in ipairs(copies or {}) do add_call(self, copy.part, slice_at(self, copy.part, copy.home), copy.home) end
  if not copies then add_call(self, result, target, home, is_in_place, role) end
  self.storages[result] = target
  if self.waiting[result] and not self.held[target.buffer] then
    self.held[target.buffer] = true
    self.held_bytes = self.held_bytes + target.buffer.count * dialect.types[target.buffer.type].bytes
  end
  for _, output in ipairs(self.waiting[result] or {}) do
    output.missing = output.missing - 1
    if output.missing == 0 then table.insert(self.ready, output) end
  end
  if self.held_bytes > MOST_HELD_BYTES and not home and not role then add_small_outputs(self) end
end

---Adds a map for an output that no region writes.
---@param node Node
---@param type string
---@return Storage
function Calls:add_output(node, type)
  local target = Builder.allocate(type, node.shape)
  add_call(self, node, target)
  return target
end

---@param results Storage[]
---@param tensors Buffer[] that must end up with those
---@return ActionList
function Calls:finish(results, tensors)
  add_small_outputs(self)
  for i, result in ipairs(results) do
    if not result.buffer.tensor then self.builder:deliver(result.buffer, tensors[i]) end
  end
  return self.builder:finish()
end

return Calls
