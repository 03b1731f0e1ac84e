-- The C++ that a template's kernel gets for what is fused into it: `struct fused::Functors`, which holds the region's
-- tensors and has a method for each access that the template asks for. See docs/templates.md.
local Body = require "tuner.fusion.body"
local check = require "tuner.base.check"
local dialect = require "tuner.fusion.dialect"
local expression = require "tuner.fusion.expression"
local graph = require "tuner.graph.graph"
local index = require "tuner.fusion.index"

---How a kernel counts a node's elements, and how many it takes at once.
---@class Access
---@field shape integer[] any sizes with the node's number of elements; a method takes a coordinate for each
---@field width? integer neighbours in one call, 1 by default; their first coordinate is a multiple of it
---@field along? integer the dimension in which they are neighbours, the last by default
---@field is_peeled? boolean it is not that coordinate but its row-major position with the one before it that is such a
---multiple. The method then has an overload for one element, for the ends of lines
---@field given? Node[] values that the kernel already has, and passes

---@class Functors
---@field private region Region
---@field private pointers table[]
---@field private methods string[]
---@field private largest_index integer
local Functors = {}
Functors.__index = Functors

local METHOD = "    template <class T> __device__ __forceinline__ void %s(%s) const {\n%s\n    }"

local SOURCE = [[
#include "common/convert.cuh"
#include "common/gates.cuh"
#define FUSED_PARAMETERS %s
#define FUSED_ARGUMENTS %s
namespace fused {
%s
__device__ inline float from_bf16_pair(unsigned pair, int i) {
    return __uint_as_float(i ? pair & 0xffff0000 : pair << 16);
}
__device__ inline unsigned to_bf16_pair(float first, float second) {
#if __CUDA_ARCH__ >= 800
    return pack_bf16(first, second);
#else
    return to_bf16(first) | unsigned(to_bf16(second)) << 16;
#endif
}
typedef unsigned %s Index;
typedef %s Value;
struct Functors {
%s
};
}
#include "%s"
]]

---@param region Region
---@return Functors
function Functors.new(region)
  local self = setmetatable({ region = region, pointers = {}, methods = {}, largest_index = 0 }, Functors)
  for i, storage in ipairs(region.storages) do
    self.pointers[i] = { buffer = storage.buffer, offset = 0, name = "p" .. i - 1, written = i == #region.storages }
    self.largest_index = math.max(self.largest_index, storage.buffer.count)
  end
  return self
end

---@param self Functors
---@param node Node
---@param access Access
---@return Body, Index[] positions row-major, one for each lane
local function begin(self, node, access)
  local body, shape, width = Body.new(self.region.real ~= "f64"), access.shape, access.width or 1
  if graph.product(shape) ~= node.count then
    check.fail("a functor counts %s, but its node is %s", graph.show(shape), graph.show(node.shape))
  end
  local along, coordinates, positions = access.along or #shape, {}, {}
  body.pointers, body.is_quick = self.pointers, self.region.real == "f32"
  for dim, size in ipairs(shape) do coordinates[dim] = index.variable("i" .. dim, size) end
  local runs = math.max(1, shape[along] // width)
  local first = index.sum({ index.variable(body.define("Index", ("i%d / %d"):format(along, width)), runs) }, { width })
  if access.is_peeled then
    first = index.variable("i" .. along, shape[along] - width + 1)
    local position = index.sum({ coordinates[along - 1], first }, { shape[along], 1 })
    body.aligned = { text = index.text(position), width = width }
  end
  for lane = 1, width do
    coordinates[along] = index.sum({ first }, { 1 }, lane - 1)
    positions[lane] = index.sum(coordinates, index.strides(shape))
  end
  return body, positions
end

---@param body Body
---@param positions Index[]
---@param shape integer[]
---@return Lanes
local function lanes_in(body, positions, shape)
  local lanes = {}
  for lane, position in ipairs(positions) do lanes[lane] = index.split(body.define, position, shape) end
  return lanes
end

---Where the anchor's elements at those positions end up in the result.
---@param region Region
---@param body Body
---@param positions Index[]
---@return Index[]
local function in_result(region, body, positions)
  for _, permute in ipairs(region.permutes) do
    for lane, from in ipairs(lanes_in(body, positions, permute.inputs[1].shape)) do
      local at, flipped = graph.copy(from), permute.attributes.dim
      for i, dim in ipairs(permute.attributes.dims or {}) do at[i] = from[dim] end
      if flipped then at[flipped] = index.mirror(body.define, from[flipped], permute.shape[flipped]) end
      positions[lane] = index.sum(at, index.strides(permute.shape))
    end
  end
  return positions
end

---@param self Functors
---@param name string
---@param body Body
---@param access Access
---@param others string[] the parameters after the coordinates
local function finish(self, name, body, access, others)
  local parameters = {}
  for dim = 1, #access.shape do parameters[dim] = "Index i" .. dim end
  self.largest_index = math.max(self.largest_index, body.largest_index, graph.product(access.shape))
  local signature = table.concat(graph.join(parameters, others), ", ")
  table.insert(self.methods, METHOD:format(name, signature, body:flush((" "):rep(8))))
end

---@param self Functors
---@param body Body
---@param node Node
---@param positions Index[]
---@param variables table<Node, string> see Storage
local function assign(self, body, node, positions, variables)
  local function locate(other)
    return variables[other] and { variable = variables[other] } or self.region.locate(other)
  end
  for lane, value in ipairs(expression.read(body, locate, node, lanes_in(body, positions, node.shape))) do
    body:statement("values[%d] = %s;", lane - 1, value)
  end
end

---Adds `name(coordinates..., given..., T (&values)[width])`, which computes elements of `node`. A given node with as
---many elements as `node` is passed as `const T (&)[width]`, and a smaller one, which is broadcast, as one number.
---@param name string
---@param node Node
---@param access Access
function Functors:load(name, node, access)
  local body, positions = begin(self, node, access)
  local variables, parameters = {}, {}
  for i, given in ipairs(access.given or {}) do
    local is_array = given.count == node.count
    variables[given] = "given" .. i .. (is_array and "[%d]" or "")
    parameters[i] = is_array and ("const T (&given%d)[%d]"):format(i, #positions) or
      ("%s given%d"):format(body:real(given.type), i)
  end
  assign(self, body, node, positions, variables)
  finish(self, name, body, access, graph.join(parameters, { ("T (&values)[%d]"):format(#positions) }))
  if access.is_peeled then self:load(name, node, { shape = access.shape }) end
end

---Adds `name(coordinates..., T (&values)[width])`, which turns elements of the anchor into those of the result.
---@param name string
---@param access Access
function Functors:epilogue(name, access)
  local region = self.region
  local body, positions = begin(self, region.pattern, access)
  assign(self, body, region.result, in_result(region, body, positions), { [region.pattern] = "values[%d]" })
  finish(self, name, body, access, { ("T (&values)[%d]"):format(#positions) })
  if access.is_peeled then self:epilogue(name, { shape = access.shape }) end
end

---Adds `name(coordinates..., const T (&values)[width])`, which writes what the epilogue made at the same coordinates.
---@param name string
---@param access Access
function Functors:store(name, access)
  local region = self.region
  local body, positions = begin(self, region.pattern, access)
  local target, values = region.storages[#region.storages], {}
  local lanes = lanes_in(body, in_result(region, body, positions), target.shape)
  for lane, at in ipairs(lanes) do
    values[lane] = ("values[%d]"):format(lane - 1)
    if region.window then at[2] = index.sum({ at[2] }, { 1 }, region.window.skipped) end
  end
  body:store(target, lanes, values)
  finish(self, name, body, access, { ("const T (&values)[%d]"):format(#positions) })
  if access.is_peeled then self:store(name, { shape = access.shape }) end
end

---Makes `fused::Index` 64 bits wide. It then cannot wrap, so lanes that are a constant apart share one address.
function Functors:widen_indices()
  self.largest_index = math.maxinteger
end

---The `code` of a launch: the functors so far, and then the file that holds the kernel.
---@param file string
---@return string
function Functors:source(file)
  local members, parameters, names = {}, {}, {}
  for i, pointer in ipairs(self.pointers) do
    local element = dialect.types[pointer.buffer.type].name
    parameters[i], names[i] = ("%s%s *fused_%s"):format(pointer.written and "" or "const ", element, pointer.name),
                              "fused_" .. pointer.name
    members[i] = "    " .. parameters[i]:gsub("fused_", "") .. ";"
  end
  -- A kernel may count a little past its last element before it compares.
  return SOURCE:format(table.concat(parameters, ", "), table.concat(names, ", "),
                       dialect.prelude(self.region.real, false), self.largest_index < 1 << 31 and "int" or "long long",
                       self.region.value_type == "f64" and "double" or "float",
                       table.concat(graph.join(members, self.methods), "\n"), file)
end

return Functors
