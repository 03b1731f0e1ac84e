-- The operators of `ref` that take positions as values, or find them.
local check = require "tuner.base.check"
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local types = require "tuner.graph.types"

local operand, reshape, show = graph.operand, operators.reshape, graph.show
local indexing = {}

---@param name string
---@param x Value
---@param dim integer
---@param index Value
---@return Node x, integer dim, Node index
local function arguments(name, x, dim, index)
  x, index = operand(name, x, "the first argument"), operand(name, index, "the index")
  if not types.is_integer(index.type) then
    check.fail("ref.%s: the index must hold integers, not %s; ref.cast makes them", name, index.type)
  end
  return x, graph.dimension(name, x, dim), index
end

---@param name string
---@param x Node
---@param dim integer
---@param index Node
local function check_fit(name, x, dim, index)
  local fits = #index.shape == #x.shape
  for other, size in ipairs(x.shape) do fits = fits and (other == dim or index.shape[other] <= size) end
  if not fits then
    check.fail("ref.%s: the index %s does not fit in %s outside dimension %d", name, show(index.shape), show(x.shape),
               dim)
  end
end

---Each element's position along `dim`.
---@param x Node
---@param dim integer
---@return Node
local function positions(x, dim)
  return operators.expand(graph.along(operators.arange(x.shape[dim]), x, dim), x.shape)
end

---A value by which elements are ranked. Every reader gets the very same bits of it.
---@param x Node
---@return Node
local function key_of(x)
  return graph.node("map", x.shape, { x }, { formula = "key" })
end

---@param ... any the value, the dimension and the index
---@return Node
function indexing.gather(...)
  local x, dim, index = arguments("gather", ...)
  check_fit("gather", x, dim, index)
  return graph.node("gather", index.shape, { x, index }, { dim = dim })
end

---@param ... any the value, the dimension and the index
---@return Node
function indexing.index_select(...)
  local x, dim, index = arguments("index_select", ...)
  local flat = graph.along(reshape(index, -1), x, dim)
  local selected = graph.node("gather", graph.copy(x.shape, dim, index.count), { x, flat }, { dim = dim })
  return reshape(selected, graph.join(graph.part(x.shape, 1, dim - 1), index.shape, graph.part(x.shape, dim + 1)))
end

for _, name in ipairs { "scatter", "scatter_add", "scatter_max" } do
  indexing[name] = function(x, dim, index, source)
    x, dim, index = arguments(name, x, dim, index)
    check_fit(name, x, dim, index)
    source = operand(name, source, "the source")
    if show(graph.broadcast(source.shape, index.shape) or {}) ~= show(index.shape) then
      check.fail("ref.%s: the source %s does not suit the index %s", name, show(source.shape), show(index.shape))
    end
    source = operators.expand(source, index.shape)
    if name == "scatter_add" then
      return graph.node("scatter", x.shape, { x, index, source }, { kind = "sum", dim = dim })
    elseif name == "scatter_max" then
      local least = types.is_integer(types.common { x, source }) and x or operators.full(-math.huge, x.shape)
      return operators.maximum(x, graph.node("scatter", x.shape, { least, index, source }, { kind = "max", dim = dim }))
    end
    -- Each place learns the last element that is sent to it, and then fetches that one.
    local sent = { operators.full(-1, x.shape), index, positions(index, dim) }
    local last, padded = graph.node("scatter", x.shape, sent, { kind = "max", dim = dim }), source
    for other, size in ipairs(x.shape) do
      local missing = other ~= dim and size - index.shape[other] or 0
      padded = missing > 0 and operators.pad(padded, other, 0, missing) or padded
    end
    local definition = operators.where(operators.ge(last, 0), indexing.gather(padded, dim, last), x)
    return graph.composite("scatter_last", { x, index, source }, { dim = dim }, definition)
  end
end

for name, kind in pairs { argmax = "max", argmin = "min" } do
  indexing[name] = function(x, dim)
    x = operand(name, x, "the first argument")
    if dim == nil then x, dim = reshape(x, x.count), 1 end
    dim = graph.dimension(name, x, dim)
    local key = key_of(x)
    local wins = operators.logical_or(operators.eq(key, operators[kind](key, dim)), operators.isnan(key))
    local first = operators.min(operators.where(wins, positions(x, dim), x.shape[dim] - 1), dim)
    return graph.composite(name, { x }, { dim = dim }, first)
  end
end

---@param x Value
---@param k integer
---@param dim? integer the last by default
---@param options? { largest?: boolean }
---@return Node values, Node indices
function indexing.topk(x, k, dim, options)
  x = operand("topk", x, "the first argument")
  k, dim = graph.integer("topk", k, "k", 1), graph.dimension("topk", x, dim or -1)
  local largest = graph.flag("topk", graph.options("topk", options or {}, { "largest" }), "largest", true)
  if k > x.shape[dim] then check.fail("ref.topk: dimension %d of %s has no %d elements", dim, show(x.shape), k) end
  -- A merge sort: each "merge" joins pairs of ordered runs of positions.
  local key, order, run = key_of(x), positions(x, dim), 1
  while run < x.shape[dim] do
    local attributes = { dim = dim, run = run, largest = largest }
    order, run = graph.node("merge", x.shape, { order, indexing.gather(key, dim, order) }, attributes), 2 * run
  end
  local indices = graph.composite("topk", { x }, { dim = dim, largest = largest }, operators.slice(order, dim, 0, k))
  return indexing.gather(x, dim, indices), indices
end

return indexing
