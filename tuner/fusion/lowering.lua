-- Lowers a partitioned graph to kernels and calls, on demand from the outputs back. A region is run once, when its
-- result is first needed; every other node is fused into the kernels that use it.
local Builder = require "tuner.fusion.plan_builder"
local expression = require "tuner.fusion.expression"
local graph = require "tuner.graph.graph"
local index = require "tuner.fusion.index"
local kernels = require "tuner.fusion.kernels"
local partition = require "tuner.graph.partition"
local templates = require "tuner.fusion.templates"
local types = require "tuner.graph.types"

---@class LoweringOptions
---@field real "f32"|"f64" the type of arithmetic and of intermediate values
---@field widens boolean whether those of wide types are f64 even so
---@field sm_count integer
---@field block_threads integer
---@field vector_width integer
---@field tile_size? integer for generated products
---@field bounds_launches? boolean whether kernels promise the compiler their largest block
---@field cooperates? boolean whether a kernel may count on all `sm_count` multiprocessors at once
---@field rounding? table the buffer that tells kernels how to round, for a graph with rounding's marks
---@field calls table<string, fun(lowering: Lowering, node: Node): Storage> by op, what the libraries run
---@field math? string the class of their arithmetic
---@field conv_type? string the narrow type of their convolutions' results
---@field channels_last? boolean
---@field own_types? boolean whether their products of 16-bit values take and give that type

---@class Lowering: LoweringOptions, Context
---@field builder Builder
---@field storages table<Node, Storage>
---@field output_types table<Node, string> of the nodes that are one output and nothing else
---@field homes table<Node, { parent: Node, position: integer }> concatenations inside larger ones
---@field private region_of table<Node, Cut>
---@field private begun table<Node, boolean> the results of the regions that were run, or are being written
---@field private copies table<Node, table<string, Storage>> the dense forms made of each node
---@field private places table<Node, Storage> the memory of each concatenation, filled or not
local Lowering = {}
Lowering.__index = Lowering

---The type in which a node's values are computed and stored.
---@param node Node
---@return string
function Lowering:real_of(node)
  return self.widens and types.is_wide(node.type) and "f64" or self.real
end

---A node that reads partial results.
---@param storage Storage
---@param type string
---@return Node
function Lowering:stored(storage, type)
  local node = graph.node("partial", storage.shape, {}, { type = type })
  self.storages[node] = storage
  return node
end

---Writes the elements of `node` to `target`.
---@param node Node
---@param target Storage
---@return Storage target
function Lowering:compute(node, target)
  self.builder:add(kernels.map(self, node, target))
  return target
end

---Where `node` can be read without computing or copying it; nil when nowhere.
---@param node Node
---@return Storage?
function Lowering:view(node)
  local base = node
  while not self.region_of[base] and graph.VIEWS[base.op] do base = base.inputs[1] end
  if not self.region_of[base] and not base.tensor then return nil end
  local read = expression.reads(self.locate, node)[1]
  if not read.regular then return nil end
  local storage = read.storage
  return { buffer = storage.buffer, offset = storage.offset + read.offset, shape = node.shape, strides = read.strides }
end

---`node` without gaps, in the given type, and aligned as the libraries like it.
---@param node Node
---@param type string
---@param inner? integer the dimension that varies fastest; the last by default
---@return Storage
function Lowering:dense(node, type, inner)
  local view, strides = self:view(node), index.strides(node.shape, inner)
  local usable = view and view.buffer.type == type and view.offset % 8 == 0
  for dim, size in ipairs(node.shape) do usable = usable and (size == 1 or view.strides[dim] == strides[dim]) end
  if usable then return view end
  local copies, form = self.copies[node] or {}, type .. graph.show(strides)
  self.copies[node] = copies
  copies[form] = copies[form] or self:compute(node, Builder.allocate(type, node.shape, inner))
  return copies[form]
end

---The part of a concatenation's memory that belongs to one of its inputs.
---@param node Node
---@param position integer
---@return Storage
function Lowering:part_of(node, position)
  local whole, dim = self:place(node), node.attributes.dim
  local offset = whole.offset
  for i = 1, position - 1 do offset = offset + node.inputs[i].shape[dim] * whole.strides[dim] end
  return { buffer = whole.buffer, offset = offset, shape = node.inputs[position].shape, strides = whole.strides }
end

---A concatenation that is part of another lives inside it, so a growing stack of channels is never copied. One that
---collects convolutions takes their type and layout.
---@param node Node
---@return Storage
function Lowering:place(node)
  if not self.places[node] then
    local home, type, inner = self.homes[node], self:real_of(node), nil
    for _, input in ipairs(node.inputs) do
      if input.op == "conv" and type ~= "f64" then
        type, inner = self.conv_type or type, self.channels_last and 2 or nil
      end
    end
    self.places[node] = home and self:part_of(home.parent, home.position) or Builder.allocate(type, node.shape, inner)
  end
  return self.places[node]
end

---@param node Node
---@return Storage?
function Lowering:find(node)
  local region = self.region_of[node]
  if node.tensor and not self.storages[node] then
    local buffer = self.builder:buffer_of(node.tensor)
    self.storages[node] = { buffer = buffer, offset = 0, shape = node.shape, strides = index.strides(node.shape) }
  elseif region and not self.begun[node] then
    self.begun[node] = true
    self.storages[node] = templates[region.template](self, region)
  end
  return self.storages[node]
end

---The plan that writes each root to its target.
---@param roots Node[] from rewrite.for_kernels
---@param targets table[] buffers
---@param options LoweringOptions
---@return ActionList
function Lowering.run(roots, targets, options)
  local cut = partition.of(roots, options.calls)
  local self = setmetatable({
    builder = Builder.new(options.real, options.rounding), region_of = cut.region_of, begun = {}, storages = {},
    copies = {}, homes = {}, places = {}, output_types = {},
  }, Lowering)
  for name, value in pairs(options) do self[name] = value end
  function self.locate(node) return self:find(node) end
  for _, region in ipairs(cut.regions) do
    local node = region.result
    for position, input in ipairs(node.op == "concat" and node.inputs or {}) do
      if input.op == "concat" and self:real_of(input) == self:real_of(node) then
        self.homes[input] = self.homes[input] or { parent = node, position = position }
      end
    end
  end
  for i, root in ipairs(roots) do self.output_types[root] = cut.uses[root] == 1 and targets[i].type or nil end
  local results, taken = {}, {}
  for i, root in ipairs(roots) do
    local buffer = self:dense(root, targets[i].type).buffer
    if buffer.tensor or buffer.count ~= root.count or taken[buffer] then
      buffer = self:compute(root, Builder.allocate(targets[i].type, root.shape)).buffer
    end
    results[i], taken[buffer] = buffer, true
  end
  for i, buffer in ipairs(results) do self.builder:deliver(buffer, targets[i]) end
  return self.builder:finish(options.bounds_launches and options.block_threads or nil)
end

return Lowering
