-- Lowers a rewritten graph to steps, on demand from the outputs back. A kept node is computed once, when first
-- needed; every other node is fused into the kernels that use it.
local Builder = require "tuner.fusion.plan_builder"
local calls = require "references.calls"
local expression = require "tuner.fusion.expression"
local graph = require "tuner.graph.graph"
local index = require "tuner.fusion.index"
local kernels = require "tuner.fusion.kernels"
local rewrite = require "tuner.graph.rewrite"

---@class Lowering
---@field method Method
---@field real string the type of arithmetic and of intermediate values
---@field builder Builder
---@field private sm_count integer
---@field private locate Locator
---@field private kept table<Node, boolean>
---@field private storages table<Node, Storage>
---@field private copies table<Node, table<string, Storage>> the dense forms made of each node
---@field private homes table<Node, { parent: Node, position: integer }> concatenations inside larger ones
---@field private places table<Node, Storage> the memory of each concatenation, filled or not
local Lowering = {}
Lowering.__index = Lowering

-- These only select elements, so strides can often stand for them.
local VIEWS = { reshape = true, permute = true, slice = true, diagonal = true, expand = true }

---Writes the elements of `node` to `target`.
---@param node Node
---@param target Storage
---@return Storage target
function Lowering:compute(node, target)
  self.builder:add(kernels.map(self.locate, node, target))
  return target
end

---Where `node` can be read without computing or copying it; nil when nowhere.
---@param node Node
---@return Storage?
function Lowering:view(node)
  local base = node
  while not self.kept[base] and VIEWS[base.op] do base = base.inputs[1] end
  if not self.kept[base] then return nil end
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
---@param self Lowering
---@param node Node
---@param position integer
---@return Storage
local function part_of(self, node, position)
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
    local home, type, inner = self.homes[node], self.real, nil
    for _, input in ipairs(node.inputs) do
      if input.op == "conv" then
        type, inner = calls.NARROW_TYPES[self.method.math] or type, self.method.channels_last and 2 or nil
      end
    end
    self.places[node] = home and part_of(self, home.parent, home.position) or Builder.allocate(type, node.shape, inner)
  end
  return self.places[node]
end

---@param self Lowering
---@param node Node
---@return Storage
local function concatenate(self, node)
  for position, input in ipairs(node.inputs) do
    local home = self.homes[input]
    if home and home.parent == node and home.position == position then
      self.locate(input)
    else
      self:compute(input, part_of(self, node, position))
    end
  end
  return self:place(node)
end

---@param self Lowering
---@param node Node
---@return Storage
local function reduce(self, node)
  local share = kernels.share_reduction(self.locate, node, self.sm_count)
  local result = Builder.allocate(self.real, graph.copy(node.shape, node.attributes.dim, share.parts))
  self.builder:add(kernels.reduce(self.locate, node, share, result))
  if share.parts == 1 then return result end
  local partial = graph.node("partial", result.shape, {})
  self.storages[partial] = result
  return reduce(self, graph.node("reduce", node.shape, { partial }, node.attributes))
end

---@param self Lowering
---@param node Node a kept one
---@return Storage
local function produce(self, node)
  if node.op == "tensor" then
    local buffer = self.builder:buffer_of(node.tensor)
    return { buffer = buffer, offset = 0, shape = node.shape, strides = index.strides(node.shape) }
  end
  if calls[node.op] then return calls[node.op](self, node) end
  if node.op == "concat" then return concatenate(self, node) end
  if rewrite.is_long_reduction(node) then return reduce(self, node) end
  self.kept[node] = false -- while its own kernel is written
  local channels_last = self.method.channels_last and expression.contiguous_dims(self.locate, node)[2]
  return self:compute(node, Builder.allocate(self.real, node.shape, channels_last and #node.shape > 2 and 2 or nil))
end

---The steps that write each root to its target.
---@param roots Node[] from rewrite.apply
---@param targets table[] buffers
---@param method Method
---@param device { sm_count: integer }
---@return table[] steps
function Lowering.run(roots, targets, method, device)
  local real = method.math == "fp64" and "f64" or "f32"
  local self = setmetatable({
    method = method, real = real, builder = Builder.new(real, method.rounding), sm_count = device.sm_count,
    kept = rewrite.kept_nodes(roots), storages = {}, copies = {}, homes = {}, places = {},
  }, Lowering)
  function self.locate(node)
    if self.kept[node] and not self.storages[node] then
      self.storages[node] = produce(self, node)
      self.kept[node] = true
    end
    return self.storages[node]
  end
  for _, node in ipairs(graph.order(roots)) do
    for position, input in ipairs(node.op == "concat" and node.inputs or {}) do
      if input.op == "concat" then self.homes[input] = self.homes[input] or { parent = node, position = position } end
    end
  end
  local results, taken = {}, {}
  for i, root in ipairs(roots) do
    local buffer = self:dense(root, targets[i].type).buffer
    if buffer.tensor or buffer.count ~= root.count or taken[buffer] then
      buffer = self:compute(root, Builder.allocate(targets[i].type, root.shape)).buffer
    end
    results[i], taken[buffer] = buffer, true
  end
  for i, buffer in ipairs(results) do self.builder:deliver(buffer, targets[i]) end
  return self.builder:finish()
end

return Lowering
