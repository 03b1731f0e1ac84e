-- The linear algebra of `ref`, with PyTorch's meanings and layouts.
local check = require "tuner.base.check"
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"

local operand, show, reshape = graph.operand, graph.show, operators.reshape
local products = {}

---@param x Node
---@return integer[] batch, integer rows, integer columns
local function split_matrices(x)
  local rank = #x.shape
  return table.move(x.shape, 1, rank - 2, 1, {}), x.shape[rank - 1], x.shape[rank]
end

---`x` broadcast over `batch`, as one stack of matrices.
---@param x Node
---@param batch integer[]
---@return Node
local function stacked(x, batch)
  local _, rows, columns = split_matrices(x)
  return reshape(graph.node("expand", graph.join(batch, { rows, columns }), { x }), -1, rows, columns)
end

---@param a Value
---@param b Value
---@return Node
function products.matmul(a, b)
  a, b = operand("matmul", a, "the first argument"), operand("matmul", b, "the second argument")
  local left, right = #a.shape == 1 and reshape(a, 1, -1) or a, #b.shape == 1 and reshape(b, -1, 1) or b
  local left_batch, m, k = split_matrices(left)
  local right_batch, depth, n = split_matrices(right)
  local batch = graph.broadcast(left_batch, right_batch)
  if k ~= depth or not batch then check.fail("ref.matmul: cannot multiply %s by %s", show(a.shape), show(b.shape)) end
  local product
  if k == 1 then -- as for rotary angles, whose operands no class may round
    product = operators.mul(left, right)
  elseif graph.product(right_batch) == 1 then
    product = graph.node("matmul", { left.count // k, n }, { reshape(left, -1, k), reshape(right, k, n) })
  else
    product = graph.node("matmul", { graph.product(batch), m, n }, { stacked(left, batch), stacked(right, batch) })
  end
  local shape = graph.copy(batch)
  if #a.shape > 1 then shape[#shape + 1] = m end
  if #b.shape > 1 or #shape == 0 then shape[#shape + 1] = n end
  return reshape(product, shape)
end

---@param x Value
---@param weight Value
---@param bias? Value
---@return Node
function products.linear(x, weight, bias)
  x, weight = operand("linear", x, "the input"), operand("linear", weight, "the weight")
  local rank = #x.shape
  if #weight.shape ~= 2 or weight.shape[2] ~= x.shape[rank] then
    check.fail("ref.linear: the input %s needs a weight of [outputs x %d], not %s", show(x.shape), x.shape[rank],
               show(weight.shape))
  end
  local y = products.matmul(reshape(x, -1, x.shape[rank]), operators.transpose(weight))
  if bias then y = operators.add(y, graph.vector("linear", bias, "the bias", weight.shape[1])) end
  return reshape(y, graph.copy(x.shape, rank, weight.shape[1]))
end

---@param a Value
---@param b Value
---@param options { upper: boolean, left?: boolean }
---@return Node
function products.solve_triangular(a, b, options)
  local name = "solve_triangular"
  a, b = operand(name, a, "the first argument"), operand(name, b, "the second argument")
  options = graph.options(name, options, { "upper", "left" })
  local left = options.left == nil or options.left
  if type(options.upper) ~= "boolean" or type(left) ~= "boolean" then
    check.fail("ref.%s: 'upper' must be true or false, and so must 'left' if it is given", name)
  end
  local a_batch, order, width = split_matrices(a)
  local b_batch, rows, columns = split_matrices(b)
  local batch = graph.broadcast(a_batch, b_batch)
  if not (batch and rows and order == width and order == (left and rows or columns)) then
    check.fail("ref.%s: cannot solve %s = B with A %s and B %s", name, left and "A X" or "X A", show(a.shape),
               show(b.shape))
  end
  local inputs = { stacked(a, batch), stacked(b, batch) }
  local solution = graph.node("solve", inputs[2].shape, inputs, { upper = options.upper, left = left })
  return reshape(solution, graph.join(batch, { rows, columns }))
end

return products
