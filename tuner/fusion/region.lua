-- A region as its template sees it. See docs/templates.md.
local Functors = require "tuner.fusion.functors"
local expression = require "tuner.fusion.expression"
local graph = require "tuner.graph.graph"
local index = require "tuner.fusion.index"
local rewrite = require "tuner.graph.rewrite"
local traits = require "tuner.graph.traits"
local types = require "tuner.graph.types"

---@class Region: Subgraph
---@field pattern Node the last node of what was matched, where the epilogue starts; usually the anchor
---@field real "f32"|"f64" the arithmetic of all but wide types
---@field value_type "f32"|"f64" the arithmetic of the anchor
---@field output Buffer
---@field arguments Buffer[] those of FUSED_PARAMETERS
---@field bytes integer the least traffic
---@field permutes Node[] the permutations and flips between the anchor and the result
---@field storages Storage[] one for each argument
---@field locate Locator
local Region = {}
Region.__index = Region

---@class View
---@field address Address of the first element
---@field buffer Buffer
---@field offset integer
---@field type string
---@field shape integer[]
---@field strides integer[] in elements; 0 where it is broadcast, and in a dimension of size 1

---@param type string
---@param shape integer[]
---@return Storage
local function dense(type, shape)
  return { buffer = { type = type, count = graph.product(shape) }, offset = 0, shape = shape,
           strides = index.strides(shape) }
end

---@param sub Subgraph
---@return Locator, Storage[] one for each leaf
function Region.locator(sub)
  local storages, storage_of = {}, {}
  for i, leaf in ipairs(sub.leaves) do
    storages[i] = dense(leaf.attributes.stored, leaf.shape)
    storages[i].leaf, storage_of[leaf] = leaf, storages[i]
  end
  return function(node) return storage_of[node] end, storages
end

---@param sub Subgraph on real tensors
---@param output Buffer
---@param real "f32"|"f64"
---@return Region
function Region.new(sub, output, real)
  local self = setmetatable({ output = output, real = real, arguments = {}, permutes = {} }, Region)
  for name, value in pairs(sub) do self[name] = value end
  self.pattern, self.anchor = sub.anchor, sub.match.anchor or sub.anchor
  self.value_type = types.is_wide(self.anchor.type) and "f64" or real
  self.locate, self.storages = Region.locator(sub)
  local target, count = dense(output.type, { output.count }), sub.result.count
  if sub.window then
    target.shape, target.strides = { sub.window.rows, count // sub.window.rows }, { sub.window.pitch, 1 }
  end
  table.insert(self.storages, target)
  for i, leaf in ipairs(sub.leaves) do self.arguments[i] = leaf.tensor end
  table.insert(self.arguments, output)
  self.bytes = traits.bytes_read { sub.result } + (sub.is_in_place and 0 or output.bytes // output.count * count)
  local order = graph.order { sub.result }
  local follows = traits.downstream(order, function(node) return node == sub.anchor end)
  for _, node in ipairs(order) do
    local moves = node.op == "permute" or node.op == "flip"
    if moves and follows[node.inputs[1]] then table.insert(self.permutes, node) end
  end
  return self
end

---@return Functors with no method yet
function Region:functors()
  return Functors.new(self)
end

---Where `node` lies in memory; nil unless it is a tensor seen through strides.
---@param node Node
---@return View?
function Region:view(node)
  local base = node
  while graph.VIEWS[base.op] do base = base.inputs[1] end
  local read = base.tensor and expression.reads(self.locate, node)[1]
  return read and read.regular and { address = base.tensor:at(read.offset), buffer = base.tensor, offset = read.offset,
                                     type = base.tensor.type, shape = node.shape, strides = read.strides } or nil
end

---The dimensions of `node` along which the largest of the tensors that it reads are contiguous, as a set.
---@param node Node
---@return table<integer, boolean>
function Region:contiguous_dims(node)
  return expression.contiguous_dims(self.locate, node)
end

---Whether `node` is made of weights alone, which no step writes: a kernel may read it before it waits.
---@param node Node
---@return boolean
function Region.is_constant(_, node)
  for _, other in ipairs(graph.order { node }) do
    if other.tensor and not other.attributes.is_weight then return false end
  end
  return true
end

---Where the anchor is a convolution, its windows: images x groups x a filter's weights x positions.
---@param conv? Node another convolution of the region
---@return Node
function Region:windows(conv)
  return rewrite.conv_columns(conv or self.anchor)
end

return Region
