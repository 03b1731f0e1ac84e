-- Passes that turn a graph into another with the same values, made of the nodes that something can run.
local graph = require "tuner.graph.graph"
local indexing = require "tuner.graph.indexing"
local operators = require "tuner.graph.operators"
local products = require "tuner.graph.products"

local join, part, reshape = graph.join, graph.part, operators.reshape
local rewrite = {}

-- One thread runs each line of a scan, so a line of more than two such chunks is cut up.
local SCAN_CHUNK = 64
-- A product with a side shorter than this would leave most of a tile empty.
local LEAST_TILED_SIDE = 8

---A copy of the graph, which shares no node with it.
---@param roots Node[]
---@param change? fun(copy: Node, original: Node): Node
---@param replace? fun(node: Node): Node? another node, made from the same inputs, to take in place of this one
---@return Node[]
function rewrite.transform(roots, change, replace)
  local done = {}
  local function mapped(node, origin)
    if done[node] then return done[node] end
    local inputs = {}
    for i, input in ipairs(node.inputs) do inputs[i] = mapped(input, origin) end
    local other = replace and replace(node)
    if other then
      done[node] = mapped(other, origin or node.origin or graph.name(node))
    else
      local copy = graph.with_inputs(node, inputs)
      copy.origin = origin or node.origin
      done[node] = change and change(copy, node) or copy
    end
    return done[node]
  end
  local result = {}
  for i, root in ipairs(roots) do result[i] = mapped(root) end
  return result
end

---The graph with some nodes replaced. What follows them is copied with its definitions, and the rest is shared.
---@param roots Node[]
---@param replace fun(node: Node, mapped: fun(node: Node): Node): Node? made of nodes that `mapped` has given
---@return Node[]
function rewrite.substitute(roots, replace)
  local done = {}
  local function mapped(node)
    done[node] = done[node] or replace(node, mapped)
    if not done[node] then
      local is_changed = false
      for _, input in ipairs(node.inputs) do is_changed = mapped(input) ~= input or is_changed end
      done[node] = is_changed and graph.copy_until(node, done) or node
    end
    return done[node]
  end
  local result = {}
  for i, root in ipairs(roots) do result[i] = mapped(root) end
  return result
end

---Each chunk is scanned by itself, and then joined with the total of the chunks before it.
---@param node Node
---@return Node?
local function chunked_scan(node)
  local x, dim, kind = node.inputs[1], node.attributes.dim, node.attributes.kind
  local length, neutral = x.shape[dim], kind == "sum" and 0 or 1
  if length <= 2 * SCAN_CHUNK then return nil end
  local scan, padded = operators["cum" .. kind], operators.pad(x, dim, 0, -length % SCAN_CHUNK, neutral)
  local chunks = scan(reshape(padded, join(part(x.shape, 1, dim - 1), { -1, SCAN_CHUNK }, part(x.shape, dim + 1))),
                      dim + 1)
  local totals = operators.slice(operators.slice(chunks, dim + 1, SCAN_CHUNK - 1, 1), dim, 0, chunks.shape[dim] - 1)
  local carried = operators.pad(scan(totals, dim), dim, 1, 0, neutral)
  local whole = operators[kind == "sum" and "add" or "mul"](chunks, carried)
  return operators.slice(reshape(whole, padded.shape), dim, 0, length)
end

---What a convolution's filters are multiplied by: images x groups x a filter's weights x positions.
---@param node Node
---@return Node
function rewrite.conv_columns(node)
  local x, weight, geometry = node.inputs[1], node.inputs[2], node.attributes
  local size, groups = part(weight.shape, 3), geometry.groups
  local shape = join(graph.copy(node.shape, 2, x.shape[2]), { graph.product(size) })
  local windows = graph.node("windows", shape, { x }, {
    size = size, stride = geometry.stride, padding = geometry.padding, dilation = geometry.dilation, value = 0.0,
  })
  local columns = operators.transpose(reshape(windows, x.shape[1], x.shape[2], -1, graph.product(size)))
  return reshape(columns, x.shape[1], groups, weight.count // weight.shape[1], -1)
end

---The product of the filters and the windows, which are only ever read through.
---@param node Node
---@return Node
local function conv_as_product(node)
  local columns = rewrite.conv_columns(node)
  return reshape(products.matmul(reshape(node.inputs[2], columns.shape[2], -1, columns.shape[3]), columns), node.shape)
end

---@param node Node
---@return Node?
function rewrite.thin_product_as_sum(node)
  local a, b = node.inputs[1], node.inputs[2]
  local m, n, k = node.shape[#node.shape - 1], node.shape[#node.shape], a.shape[#a.shape]
  if math.min(m, n, k) >= LEAST_TILED_SIDE then return nil end
  return reshape(operators.sum(operators.mul(reshape(a, -1, m, k, 1), reshape(b, -1, 1, k, n)), 3), node.shape)
end

---Where a scatter sends whole slices, as to a decoder's cache, each slice learns its sender once for all its elements.
---@param node Node
---@return Node?
function rewrite.slices_as_gather(node)
  local x, index, source = table.unpack(node.inputs)
  local dim, places = node.attributes.dim, index.op == "expand" and index.inputs[1]
  local slices, length = index.shape[dim], x.shape[dim]
  if not places or places.count ~= slices or places.shape[dim - #index.shape + #places.shape] ~= slices or
    index.count // slices ~= x.count // length then
    return nil
  end
  local senders = indexing.scatter(operators.full(-1, { length }), 1, reshape(places, -1), operators.arange(slices))
  return operators.where(graph.along(operators.ge(senders, 0), x, dim), indexing.index_select(source, dim, senders), x)
end

---X A = B is A' X' = B'.
---@param node Node
---@return Node?
local function solve_from_left(node)
  local a, b, transpose = node.inputs[1], node.inputs[2], operators.transpose
  if node.attributes.left then return nil end
  return transpose(products.solve_triangular(transpose(a), transpose(b), { upper = not node.attributes.upper }))
end

local FOR_KERNELS = { scan = chunked_scan, conv = conv_as_product, matmul = rewrite.thin_product_as_sum,
                      solve = solve_from_left }

---Composite operators give way to their definitions.
---@param roots Node[]
---@param stays_whole? fun(node: Node): boolean?
---@return Node[]
function rewrite.define(roots, stays_whole)
  return rewrite.transform(roots, nil, function(node)
    return not (stays_whole and stays_whole(node)) and node.definition or nil
  end)
end

---Leaves only the nodes that a library or a generated kernel runs.
---@param roots Node[]
---@param calls table<string, function> by op, what the libraries run
---@return Node[]
function rewrite.for_kernels(roots, calls)
  return rewrite.transform(roots, nil, function(node)
    return not calls[node.op] and FOR_KERNELS[node.op] and FOR_KERNELS[node.op](node) or node.definition
  end)
end

return rewrite
