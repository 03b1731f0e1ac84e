-- Softmax, the norms and attention, with PyTorch's meanings and layouts. Variances take two passes.
local check = require "tuner.base.check"
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local products = require "tuner.graph.products"

local join, operand, part, show = graph.join, graph.operand, graph.part, graph.show
local add, div, mul, sub, reshape = operators.add, operators.div, operators.mul, operators.sub, operators.reshape
local norms = {}

for _, name in ipairs { "softmax", "log_softmax" } do
  norms[name] = function(x, dim)
    x = operand(name, x, "the first argument")
    dim = graph.dimension(name, x, dim)
    local shifted = sub(x, operators.max(x, dim))
    local powers = operators.exp(shifted)
    local total = operators.sum(powers, dim)
    local definition = name == "softmax" and div(powers, total) or sub(shifted, operators.log(total))
    return graph.composite(name, { x }, { dim = dim }, definition)
  end
end

---@param x Value
---@param dim? integer
---@param correction? number
---@return Node
function norms.var(x, dim, correction)
  x = operand("var", x, "the first argument")
  if dim == nil then x, dim = reshape(x, x.count), 1 end
  dim, correction = graph.dimension("var", x, dim), check.finite(correction or 1, "ref.var: the correction") + 0.0
  local centred = sub(x, operators.mean(x, dim))
  local definition = div(operators.sum(mul(centred, centred), dim), math.max(0, x.shape[dim] - correction))
  return graph.composite("var", { x }, { dim = dim, correction = correction }, definition)
end

---@param name string
---@param options table
---@param default number
---@return number
local function epsilon_of(name, options, default)
  local epsilon = options.epsilon or default
  if type(epsilon) ~= "number" or epsilon < 0 or epsilon ~= epsilon then
    check.fail("ref.%s: 'epsilon' must be 0 or more", name)
  end
  return epsilon + 0.0
end

---@param name string
---@param x Value
---@return Node
local function with_channels(name, x)
  x = operand(name, x, "the input")
  if #x.shape < 2 then check.fail("ref.%s: the input %s has no dimension of channels", name, show(x.shape)) end
  return x
end

---Normalises each run of `length` neighbouring elements.
---@param x Node
---@param length integer
---@param epsilon number
---@param centres boolean whether the mean is taken away first
---@return Node
local function normalised(x, length, epsilon, centres)
  local rows = reshape(x, -1, length)
  local centred = centres and sub(rows, operators.mean(rows, 2)) or rows
  local definition = mul(centred, operators.rsqrt(add(operators.mean(mul(centred, centred), 2), epsilon)))
  return reshape(graph.composite("norm", { rows }, { epsilon = epsilon, centres = centres }, definition), x.shape)
end

---@param y Node
---@param options { weight?: Value, bias?: Value }
---@param checked fun(value: Value, what: string): Node
---@return Node
local function affine(y, options, checked)
  y = options.weight and mul(y, checked(options.weight, "'weight'")) or y
  return options.bias and add(y, checked(options.bias, "'bias'")) or y
end

for name, default_epsilon in pairs { layer_norm = 1e-5, rms_norm = 1e-6 } do
  norms[name] = function(x, options)
    x = operand(name, x, "the input")
    options = graph.options(name, options or {}, { "weight", "bias", "epsilon", "dims" })
    local last = part(x.shape, graph.dimension(name, x, -graph.integer(name, options.dims or 1, "'dims'", 1)))
    local y = normalised(x, graph.product(last), epsilon_of(name, options, default_epsilon), name == "layer_norm")
    return affine(y, options, function(value, what)
      local node = operand(name, value, what)
      return show(node.shape) == show(last) and node or
        check.fail("ref.%s: %s is %s, not %s", name, what, show(node.shape), show(last))
    end)
  end
end

---@param x Value
---@param options { groups: integer, weight?: Value, bias?: Value, epsilon?: number }
---@return Node
function norms.group_norm(x, options)
  local name = "group_norm"
  x, options = with_channels(name, x), graph.options(name, options, { "groups", "weight", "bias", "epsilon" })
  local groups = graph.integer(name, options.groups, "'groups'", 1)
  if x.shape[2] % groups ~= 0 then check.fail("ref.%s: %d channels do not make %d groups", name, x.shape[2], groups) end
  local y = normalised(x, x.count // (x.shape[1] * groups), epsilon_of(name, options, 1e-5), true)
  return affine(y, options, function(value, what)
    return graph.along(graph.vector(name, value, what, x.shape[2]), x, 2)
  end)
end

---@param x Value
---@return Node mean, Node variance
function norms.batch_statistics(x)
  x = with_channels("batch_statistics", x)
  local function mean_of(images) return operators.mean(operators.mean(images, 3), 1) end
  local images = reshape(x, x.shape[1], x.shape[2], -1)
  local mean = mean_of(images)
  local centred = sub(images, mean)
  local both = operators.concat({ mean, mean_of(mul(centred, centred)) }, 1)
  local moments = graph.composite("moments", { images }, {}, both)
  return reshape(operators.slice(moments, 1, 0, 1), -1), reshape(operators.slice(moments, 1, 1, 1), -1)
end

---@param x Value
---@param options { weight?: Value, bias?: Value, mean: Value, variance: Value, epsilon?: number }
---@return Node
function norms.batch_norm(x, options)
  x = with_channels("batch_norm", x)
  options = graph.options("batch_norm", options, { "weight", "bias", "mean", "variance", "epsilon" })
  local epsilon = epsilon_of("batch_norm", options, 1e-5) -- PyTorch's default
  local inputs, defaults, spread = { x }, { weight = 1, bias = 0 }, {}
  for i, field in ipairs { "weight", "bias", "mean", "variance" } do
    local value = options[field]
    if not value and defaults[field] then
      value = graph.node("expand", { x.shape[2] }, { operand("batch_norm", defaults[field], field) })
    end
    inputs[i + 1] = graph.vector("batch_norm", value, "'" .. field .. "'", x.shape[2])
    spread[field] = graph.along(inputs[i + 1], x, 2)
  end
  local factor = mul(spread.weight, operators.rsqrt(add(spread.variance, epsilon)))
  local definition = add(mul(sub(x, spread.mean), factor), spread.bias)
  return graph.composite("batch_norm", inputs, { epsilon = epsilon }, definition)
end

---`x` with each of its heads repeated, so that it has as many as the queries.
---@param x Node
---@param queries Node
---@return Node
local function repeated_heads(x, queries)
  local rank, wanted = #x.shape, queries.shape[#queries.shape - 2] or 1
  local heads = x.shape[rank - 2] or 1
  if heads == 1 or wanted <= heads or wanted % heads ~= 0 then return x end
  local apart = join(part(x.shape, 1, rank - 2), { 1 }, part(x.shape, rank - 1))
  local repeated = operators.expand(reshape(x, apart), graph.copy(apart, rank - 1, wanted // heads))
  return reshape(repeated, graph.copy(x.shape, rank - 2, wanted))
end

---@param scores Node
---@return Node zeros in a row that is all minus infinity
local function masked_softmax(scores)
  local top = operators.max(scores, -1)
  local powers = operators.exp(sub(scores, graph.node("map", top.shape, { top }, { formula = "finite_or_zero" })))
  return div(powers, operators.maximum(operators.sum(powers, -1), 0.5)) -- a sum is 0, or at least 1
end

---A query that is masked from every key gets zeros.
---@param q Value
---@param k Value
---@param v Value
---@param options? { mask?: Value, causal?: boolean, scale?: number }
---@return Node
function norms.attention(q, k, v, options)
  local name = "attention"
  q, k, v = operand(name, q, "the queries"), operand(name, k, "the keys"), operand(name, v, "the values")
  options = graph.options(name, options or {}, { "mask", "causal", "scale" })
  local keys, values = repeated_heads(k, q), repeated_heads(v, q)
  local function batch_of(x) return part(x.shape, 1, #x.shape - 2) end
  local width, batch = q.shape[#q.shape], graph.broadcast(batch_of(q), batch_of(keys))
  if math.min(#q.shape, #k.shape, #v.shape) < 2 or k.shape[#k.shape] ~= width or
    k.shape[#k.shape - 1] ~= v.shape[#v.shape - 1] or not (batch and graph.broadcast(batch, batch_of(values))) then
    check.fail("ref.%s: queries %s, keys %s and values %s do not agree", name, show(q.shape), show(k.shape),
               show(v.shape))
  end
  local scale = check.finite(options.scale or width ^ -0.5, "ref.attention: 'scale'") + 0.0
  local causal = graph.flag(name, options, "causal", false)
  local mask = options.mask and operand(name, options.mask, "the mask") or nil
  local scores = mul(products.matmul(q, operators.transpose(keys)), scale)
  if mask then
    if show(graph.broadcast(mask.shape, scores.shape) or {}) ~= show(scores.shape) then
      check.fail("ref.%s: the mask %s does not suit the scores %s", name, show(mask.shape), show(scores.shape))
    end
    scores = mask.type == "bool" and operators.where(mask, scores, -math.huge) or add(scores, mask)
  end
  if causal then
    scores = graph.node("triangle", scores.shape, { scores }, { upper = false, offset = 0, value = -math.huge })
  end
  local weights = mask and masked_softmax(scores) or norms.softmax(scores, -1)
  return graph.composite(name, { q, k, v, mask }, { scale = scale, causal = causal }, products.matmul(weights, values))
end

return norms
