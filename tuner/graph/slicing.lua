-- Cuts a product whose first operand is huge, and is made row by row from another product, into products of fewer rows.
-- The scores of attention then never exist all at once.
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local products = require "tuner.graph.products"
local rewrite = require "tuner.graph.rewrite"

local reshape, slice = operators.reshape, operators.slice
local slicing = {}

---@alias Piece { matrix: integer, matrices: integer, row: integer, rows: integer } the first of each, and how many

---@param node Node
---@return integer
local function columns_of(node)
  return node.shape[#node.shape]
end

---Which nodes have a row for each of those of `scores`, made from that row alone of an earlier product.
---@param scores Node
---@return fun(node: Node): boolean
local function rows_from_a_product(scores)
  local known, rows = {}, scores.count // columns_of(scores)
  local function follows(node)
    if known[node] ~= nil then return known[node] end
    local op = node.op
    known[node] = op == "matmul" and graph.show(node.shape) == graph.show(scores.shape)
    local keeps_rows = node.count // columns_of(node) == rows and
      (op == "map" or op == "reshape" or op == "expand" and node.count == node.inputs[1].count or
        op == "reduce" and node.attributes.dim == #node.shape or
        op == "triangle" and node.shape[#node.shape - 1] == scores.shape[#scores.shape - 1])
    for _, input in ipairs(keeps_rows and node.inputs or {}) do known[node] = follows(input) or known[node] end
    return known[node]
  end
  return follows
end

---@param product Node
---@param follows fun(node: Node): boolean
---@param piece Piece
---@return Node [matrices, rows, columns]
local function piece_of(product, follows, piece)
  local rows, done = product.shape[#product.shape - 1], {}
  local function matrices_of(x, height)
    return slice(reshape(x, -1, height, columns_of(x)), 1, piece.matrix, piece.matrices)
  end
  local function rows_of(x) return slice(matrices_of(x, rows), 2, piece.row, piece.rows) end
  local function multiplied(a, b) return products.matmul(a, matrices_of(b, columns_of(a))) end
  local function cut(node)
    if done[node] then return done[node] end
    local inputs, attributes = {}, {}
    if node.op == "matmul" then
      done[node] = multiplied(rows_of(node.inputs[1]), node.inputs[2])
    elseif graph.VIEWS[node.op] then
      done[node] = cut(node.inputs[1])
    else
      for i, input in ipairs(node.inputs) do
        inputs[i] = follows(input) and cut(input) or input.op == "constant" and input or
          rows_of(operators.expand(input, node.shape))
      end
      for name, value in pairs(node.attributes) do attributes[name] = value end
      attributes.dim, attributes.offset = attributes.dim and 3, attributes.offset and attributes.offset + piece.row
      done[node] = graph.node(node.op, { piece.matrices, piece.rows, columns_of(node) }, inputs, attributes)
    end
    return done[node]
  end
  return multiplied(cut(product.inputs[1]), product.inputs[2])
end

---@param product Node
---@param most integer
---@return Node?
local function in_pieces(product, most)
  local scores = product.inputs[1]
  local follows = product.op == "matmul" and scores.count > math.max(most, columns_of(scores)) and
    rows_from_a_product(scores)
  if not follows or not follows(scores) then return nil end
  local rows, rows_at_once = scores.shape[#scores.shape - 1], math.max(1, most // columns_of(scores))
  local matrices, matrices_at_once = scores.count // (rows * columns_of(scores)), math.max(1, rows_at_once // rows)
  local pieces = {}
  for matrix = 0, matrices - 1, matrices_at_once do
    for row = 0, rows - 1, rows_at_once do
      local piece = { matrix = matrix, matrices = math.min(matrices_at_once, matrices - matrix), row = row,
                      rows = math.min(rows_at_once, rows - row) }
      pieces[#pieces + 1] = reshape(piece_of(product, follows, piece), -1, columns_of(product))
    end
  end
  return reshape(operators.concat(pieces, 1), product.shape)
end

---@param roots Node[] with no composite operator
---@param most integer scores in a piece, unless a single row has more
---@return Node[]
function slicing.run(roots, most)
  return rewrite.transform(roots, function(copy) return in_pieces(copy, most) or copy end)
end

return slicing
