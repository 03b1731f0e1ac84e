-- Recognises the nodes that are statistics of lines, for the templates reduce and rows, and for those of products.
local statistics = {}

---@class Statistic
---@field operand Node
---@field sizes { outer: integer, length: integer, inner: integer }
---@field state string its type in kernels/templates/statistics.cuh
---@field state_terms integer
---@field divisor number

-- How many nodes are looked at behind one, so that matching stays linear in a long chain of sums.
local LARGEST_CONE = 48
-- What may lie between a product and a statistic in its region.
local PASSED, MOST_OPERATORS = { map = true, reshape = true, batch_norm = true }, 32
local FORMS = { softmax = "Softmax<Powers>", log_softmax = "LogSoftmax<Powers>" }

---@param shape integer[]
---@param first integer
---@param last? integer
---@return { outer: integer, length: integer, inner: integer } with lines along those dimensions
function statistics.sizes(shape, first, last)
  local sizes = { outer = 1, length = 1, inner = 1 }
  for dim, size in ipairs(shape) do
    local name = dim < first and "outer" or dim > (last or first) and "inner" or "length"
    sizes[name] = sizes[name] * size
  end
  return sizes
end

---@param a table<string, integer>?
---@param b table<string, integer>
---@return boolean
function statistics.same_lines(a, b)
  return a ~= nil and a.outer == b.outer and a.length == b.length and a.inner == b.inner
end

---The lines along which `small` is repeated to make `shape`; nil unless those dimensions are neighbours.
---@param small Node
---@param shape integer[]
---@return table<string, integer>?
function statistics.repeated_along(small, shape)
  local first, last = nil, nil
  for dim, size in ipairs(shape) do
    if size > (small.shape[dim - #shape + #small.shape] or 1) then first, last = first or dim, dim end
  end
  local sizes = first and statistics.sizes(shape, first, last)
  return sizes and sizes.outer * sizes.inner == small.count and sizes or nil
end

---@param node Node
---@return Node
function statistics.unshaped(node)
  while node.op == "reshape" do node = node.inputs[1] end
  return node
end

---@param node Node
---@return boolean
function statistics.is_elementwise(node)
  return node.op == "map" or node.op == "reshape" or node.op == "expand"
end

---`node` and those behind it whose elements are in the same places, the nearest first.
---@param node Node
---@param passes? fun(node: Node): boolean
---@return Node[], table<Node, boolean>
function statistics.cone(node, passes)
  local list, set = { node }, { [node] = true }
  for _, member in ipairs(list) do
    for _, input in ipairs(statistics.is_elementwise(member) and #list < LARGEST_CONE and member.inputs or {}) do
      if input.count == node.count and not set[input] and (not passes or passes(input)) then
        list[#list + 1], set[input] = input, true
      end
    end
  end
  return list, set
end

---The elementwise operators from `given` to `terms`, provided that nothing else reads them, or `given`.
---@param terms Node
---@param given Node
---@param context table
---@return integer? operators, Node[]? sides
function statistics.between(terms, given, context)
  local follows, reads, sides, operators = { [given] = true }, { [terms] = 1 }, {}, 0
  local function visit(node)
    if follows[node] == nil then
      follows[node] = false
      for _, input in ipairs(PASSED[node.op] and node.count == terms.count and node.inputs or {}) do
        follows[node] = visit(input) or follows[node]
      end
      for _, input in ipairs(follows[node] and node.inputs or {}) do
        if not reads[input] and not follows[input] and input.op ~= "constant" then sides[#sides + 1] = input end
        reads[input] = (reads[input] or 0) + 1
      end
      operators = operators + (follows[node] and node.op ~= "reshape" and 1 or 0)
    end
    return follows[node]
  end
  visit(terms)
  for node, count in pairs(reads) do
    if follows[node] and count ~= context.uses(node) then return nil end
  end
  return operators, sides
end

---The nodes at which the elementwise operators behind `terms` start, the nearest first.
---@param terms Node
---@return Node[]
function statistics.sources_of(terms)
  local members, seen, sources = { terms }, {}, {}
  for _, member in ipairs(members) do
    if #members > MOST_OPERATORS then return {} end
    sources[#sources + 1] = not PASSED[member.op] and member or nil
    for _, input in ipairs(PASSED[member.op] and member.inputs or {}) do
      if input.count == terms.count and not seen[input] then members[#members + 1], seen[input] = input, true end
    end
  end
  return sources
end

local reduced = setmetatable({}, { __mode = "k" })

---The nodes that need never be stored, since only a template's pass over lines reads them.
---@param context table
---@param operand? Node of another such template
---@return table<Node, boolean>
function statistics.only_reduced(context, operand)
  reduced[context] = reduced[context] or {}
  local met = {}
  local function is_private(node)
    met[node] = (met[node] or 0) + 1
    return met[node] >= (context.uses(node) or 1)
  end
  for _, node in ipairs(operand and statistics.cone(operand, is_private) or {}) do reduced[context][node] = true end
  return reduced[context]
end

---Whether `node` holds the mean of each of those lines of `x`.
---@param node Node
---@param x Node
---@param sizes table<string, integer>
---@return boolean
function statistics.is_mean(node, x, sizes)
  local found = node.op == "slice" and node.attributes.start == 0 and node.inputs[1].op == "moments" and
    statistics.of(node.inputs[1]) or node.attributes.kind == "mean" and
    { operand = node.inputs[1], sizes = statistics.sizes(node.inputs[1].shape, node.attributes.dim) }
  return found and statistics.unshaped(found.operand) == x and statistics.same_lines(found.sizes, sizes) and
    node.count == sizes.outer * sizes.inner
end

---The x of (x - mean(x))², which is how a variance is spelled out.
---@param terms Node
---@param sizes table<string, integer>
---@return Node?
local function centred_and_squared(terms, sizes)
  terms = statistics.unshaped(terms)
  local centred = terms.attributes.formula == "mul" and terms.inputs[1] == terms.inputs[2] and terms.inputs[1]
  if not centred or centred.attributes.formula ~= "sub" then return nil end
  local x, mean = statistics.unshaped(centred.inputs[1]), centred.inputs[2]
  return statistics.same_lines(statistics.repeated_along(mean, centred.shape), sizes) and
    statistics.is_mean(statistics.unshaped(mean), x, sizes) and x or nil
end

---@param node Node
---@return Statistic?
function statistics.of(node)
  local op, kind, x = node.op, node.attributes.kind, node.inputs[1]
  local function found(sizes, state, state_terms, divisor, operand)
    return { operand = operand or x, sizes = sizes, state = state, state_terms = state_terms, divisor = divisor or 1 }
  end
  if op == "moments" then
    local images, channels, pixels = table.unpack(x.shape)
    local sizes = pixels == 1 and statistics.sizes(x.shape, 1) or statistics.sizes({ channels, images * pixels }, 2)
    return found(sizes, "Moments", 4, images * pixels)
  elseif op ~= "reduce" and op ~= "var" and op ~= "argmax" and op ~= "argmin" then
    return nil
  end
  local sizes = statistics.sizes(x.shape, node.attributes.dim)
  if op == "var" then return found(sizes, "Moments", 4, math.max(0, sizes.length - node.attributes.correction)) end
  if op ~= "reduce" then
    return found(sizes, ("Extreme<Kind::%s>"):format(op:sub(4)), sizes.length < 1 << 31 and 2 or 4)
  end
  if kind == "logsumexp" then return found(sizes, "Powers", 2) end
  if kind ~= "sum" and kind ~= "mean" then return found(sizes, ("Fold<Kind::%s>"):format(kind), 1) end
  local divisor, source = kind == "mean" and sizes.length or 1, centred_and_squared(x, sizes)
  return source and found(sizes, "Moments", 4, divisor, source) or found(sizes, "Fold<Kind::sum>", 1, divisor)
end

---Of a softmax or a norm that centres its rows, the types in kernels/templates/statistics.cuh.
---@param node Node
---@return string? form what is applied to each term
---@return string state
function statistics.form_of(node)
  if node.op ~= "norm" or not node.attributes.centres then return FORMS[node.op], "Powers" end
  return ("Standardised<%du>"):format((string.unpack("I4", string.pack("f", node.attributes.epsilon)))), "Moments"
end

---Whether the lines of a batch's channels are in pieces, one in each image.
---@param node Node
---@return boolean
function statistics.is_broken(node)
  return node.op == "moments" and node.inputs[1].shape[1] > 1 and node.inputs[1].shape[3] > 1
end

---@param match { state: string, divisor: number }
---@return table<string, any> the macros of kernels/templates/statistics.cuh
function statistics.defines(match)
  return { STATISTIC = match.state, DIVISOR = match.divisor == 1 and 1 or ("Term(%a)"):format(match.divisor) }
end

return statistics
