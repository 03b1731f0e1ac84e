-- The values that `ref` operators build. A node is never changed once made, and says only what it means: a composite
-- operator also carries a `definition`, the same value in terms of simpler nodes.
local check = require "tuner.base.check"
local types = require "tuner.graph.types"

---@class Node
---@field op string
---@field type string see types.lua
---@field shape integer[]
---@field count integer
---@field inputs Node[]
---@field attributes table<string, any>
---@field definition? Node
---@field origin? string the composite operator whose definition it is part of
---@field tensor? table the buffer that a "tensor" node reads
---@field template? string of an "anchor" node, which stands for what that template matched
---@field match? Match
---@field pattern? Node the last node of that, in the graph that was matched

---@alias Value Node|table|number a node, a tensor or a number
---@alias Output { tensor: table, value: Value }

local graph = {}

-- These only select elements, so strides can often stand for them.
graph.VIEWS = { reshape = true, permute = true, slice = true, diagonal = true, expand = true }

local Node = { __name = "ref value" }
local tensor_nodes = setmetatable({}, { __mode = "k" })

---@param sizes integer[]
---@return integer
function graph.product(sizes)
  local product = 1
  for _, size in ipairs(sizes) do product = product * size end
  return product
end

---A copy of `list`, with `value` at `position` when those are given.
---@param list any[]
---@param position? integer
---@param value? any
---@return any[]
function graph.copy(list, position, value)
  local copy = {}
  for i, item in ipairs(list) do copy[i] = i == position and value or item end
  return copy
end

---The items of all the lists, in turn.
---@param ... any[]
---@return any[]
function graph.join(...)
  local joined = {}
  for _, list in ipairs { ... } do table.move(list, 1, #list, #joined + 1, joined) end
  return joined
end

---@param list any[]
---@param first integer
---@param last? integer
---@return any[]
function graph.part(list, first, last)
  return table.move(list, first, last or #list, 1, {})
end

---@param shape integer[]
---@return string
function graph.show(shape)
  return "[" .. table.concat(shape, " x ") .. "]"
end

---@param op string
---@param shape integer[]
---@param inputs Node[]
---@param attributes? table<string, any>
---@param definition? Node
---@return Node
function graph.node(op, shape, inputs, attributes, definition)
  attributes = attributes or {}
  return setmetatable({
    op = op, type = definition and definition.type or types.of(op, inputs, attributes), shape = shape,
    count = graph.product(shape), inputs = inputs, attributes = attributes, definition = definition,
  }, Node)
end

---The same operator on other inputs, without its definition.
---@param node Node
---@param inputs Node[]
---@return Node
function graph.with_inputs(node, inputs)
  return setmetatable({ op = node.op, type = node.type, shape = node.shape, count = node.count, inputs = inputs,
                        attributes = node.attributes, tensor = node.tensor, origin = node.origin }, Node)
end

---A copy of `node`, definitions included, that ends at the nodes in `done`.
---@param node Node
---@param done table<Node, Node>
---@param origin? string
---@return Node
function graph.copy_until(node, done, origin)
  if done[node] then return done[node] end
  local inputs = {}
  for i, input in ipairs(node.inputs) do inputs[i] = graph.copy_until(input, done, origin) end
  local copy = graph.with_inputs(node, inputs)
  copy.origin = origin or node.origin
  copy.definition = node.definition and graph.copy_until(node.definition, done, origin)
  done[node] = copy
  return copy
end

---@param node Node
---@param inputs Node[]
---@return Node the same operator on those inputs, with its definition
function graph.rebuilt(node, inputs)
  local ends, changed = {}, false
  for i, input in ipairs(node.inputs) do ends[input], changed = inputs[i], changed or input ~= inputs[i] end
  return changed and graph.copy_until(node, ends) or node
end

---@param node Node
---@return string the operator's name, as near as it can be to the one in `ref`
function graph.name(node)
  local attributes = node.attributes
  if node.op == "scatter" then return attributes.kind == "sum" and "scatter_add" or "scatter_max" end
  return attributes.formula or attributes.kind and (node.op == "scan" and "cum" or "") .. attributes.kind or node.op
end

---An operator that is kept whole, so that a better algorithm than its definition can be found for it.
---@param op string
---@param inputs Node[]
---@param attributes table<string, any>
---@param definition Node
---@return Node
function graph.composite(op, inputs, attributes, definition)
  return graph.node(op, definition.shape, inputs, attributes, definition)
end

---@param value any
---@return boolean
function graph.is_value(value)
  return getmetatable(value) == Node or check.class_of(value) == "buffer"
end

---An operator's argument as a node.
---@param operator string
---@param value any
---@param what string which argument it is
---@return Node
function graph.operand(operator, value, what)
  if getmetatable(value) == Node then return value end
  if type(value) == "number" then
    if value ~= value then check.fail("ref.%s: %s is NaN", operator, what) end
    return graph.node("constant", { 1 }, {}, { value = value + 0.0 })
  end
  if not graph.is_value(value) then
    check.fail("ref.%s: %s must be a tensor, a number or an operator's result, not %s", operator, what, type(value))
  end
  if not tensor_nodes[value] then
    local shape = value.shape[1] and graph.copy(value.shape) or { 1 }
    tensor_nodes[value] = graph.node("tensor", shape, {}, { name = value.name, type = value.type })
    tensor_nodes[value].tensor = value
  end
  return tensor_nodes[value]
end

---@param operator string
---@param value any
---@param what string
---@param least? integer
---@return integer
function graph.integer(operator, value, what, least)
  local whole = type(value) == "number" and math.tointeger(value)
  if not whole or (least and whole < least) then
    local bound = least and (" of at least %d"):format(least) or ""
    check.fail("ref.%s: %s must be a whole number%s, not %s", operator, what, bound, tostring(value))
  end
  return whole
end

---A dimension of `x` counted from 1, or from -1 at the end.
---@param operator string
---@param x Node
---@param dim any
---@return integer
function graph.dimension(operator, x, dim)
  dim = graph.integer(operator, dim, "the dimension")
  if dim == 0 or math.abs(dim) > #x.shape then
    check.fail("ref.%s: %s has no dimension %d (they count from 1)", operator, graph.show(x.shape), dim)
  end
  return dim < 0 and #x.shape + 1 + dim or dim
end

---An argument with one value for each of `count` channels.
---@param operator string
---@param value Value
---@param what string
---@param count integer
---@return Node
function graph.vector(operator, value, what, count)
  local node = graph.operand(operator, value, what)
  if #node.shape ~= 1 or node.count ~= count then
    check.fail("ref.%s: %s is %s, not [%d]", operator, what, graph.show(node.shape), count)
  end
  return node
end

---A vector shaped to broadcast along one dimension of `x`.
---@param vector Node
---@param x Node
---@param dim integer
---@return Node
function graph.along(vector, x, dim)
  local shape = { vector.count }
  for after = dim + 1, #x.shape do shape[after - dim + 1] = 1 end
  return #shape == 1 and vector or graph.node("reshape", shape, { vector })
end

---@param operator string
---@param options any
---@param known string[]
---@return table
function graph.options(operator, options, known)
  if type(options) ~= "table" or graph.is_value(options) then
    check.fail("ref.%s: the last argument must be a table of %s", operator, table.concat(known, ", "))
  end
  return check.fields(options, known, "ref." .. operator)
end

---@param operator string
---@param options table
---@param name string
---@param default boolean
---@return boolean
function graph.flag(operator, options, name, default)
  if options[name] == nil then return default end
  return check.type(options[name], "boolean", ("ref.%s: '%s'"):format(operator, name))
end

---The shape that NumPy's rules give; nil when there is none.
---@param left integer[]
---@param right integer[]
---@return integer[]?
function graph.broadcast(left, right)
  local rank, shape = math.max(#left, #right), {}
  for dim = 1, rank do
    local a, b = left[dim - rank + #left] or 1, right[dim - rank + #right] or 1
    if a ~= b and a ~= 1 and b ~= 1 then return nil end
    shape[dim] = math.max(a, b)
  end
  return shape
end

---Every node that the roots depend on, each after its inputs.
---@param roots Node[]
---@return Node[]
function graph.order(roots)
  local order, seen = {}, {}
  local function visit(node)
    if seen[node] then return end
    seen[node] = true
    for _, input in ipairs(node.inputs) do visit(input) end
    order[#order + 1] = node
  end
  for _, root in ipairs(roots) do visit(root) end
  return order
end

---@param roots Node[]
---@return table<Node, integer> how often each node is used, as an input or an output
function graph.count_uses(roots)
  local uses = {}
  for _, node in ipairs(graph.order(roots)) do
    uses[node] = 0
    for _, input in ipairs(node.inputs) do uses[input] = uses[input] + 1 end
  end
  for _, root in ipairs(roots) do uses[root] = uses[root] + 1 end
  return uses
end

---The outputs' tensors and nodes, in the order of the tensors' names.
---@param outputs Output[]
---@return table[] tensors, Node[] roots
function graph.roots(outputs)
  local sorted, tensors, roots = graph.copy(outputs), {}, {}
  table.sort(sorted, function(a, b) return a.tensor.name < b.tensor.name end)
  for i, output in ipairs(sorted) do
    local tensor, root = output.tensor, graph.operand("result", output.value, "the value of " .. output.tensor.name)
    if root.count ~= tensor.count then
      check.fail("the reference gives %s for '%s', which is %s", graph.show(root.shape), tensor.name,
                 graph.show(graph.copy(tensor.shape)))
    end
    tensors[i], roots[i] = tensor, root
  end
  return tensors, roots
end

---@param node Node
---@param numbers table<Node, integer> of its inputs
---@return string the same for equal nodes
function graph.describe(node, numbers)
  local fields, inputs = {}, {}
  for name, value in pairs(node.attributes) do
    local text = math.type(value) == "float" and ("%a"):format(value) or tostring(value)
    fields[#fields + 1] = name .. "=" .. (type(value) == "table" and graph.show(value) or text)
  end
  table.sort(fields)
  for i, input in ipairs(node.inputs) do inputs[i] = numbers[input] end
  return ("%s(%s) %s %s"):format(node.op, table.concat(inputs, ","), graph.show(node.shape), table.concat(fields, " "))
end

---The same text for the same computation, whether or not the script shared its repeated parts.
---@param outputs Output[]
---@return string
function graph.identity(outputs)
  local tensors, roots = graph.roots(outputs)
  local lines, numbers = {}, {}
  for _, node in ipairs(graph.order(roots)) do
    local line = graph.describe(node, numbers)
    if not numbers[line] then
      lines[#lines + 1] = line
      numbers[line] = #lines
    end
    numbers[node] = numbers[line]
  end
  for i, tensor in ipairs(tensors) do
    lines[#lines + 1] = ("%q %s = %d"):format(tensor.name, tensor.type, numbers[roots[i]])
  end
  return table.concat(lines, "\n")
end

return graph
