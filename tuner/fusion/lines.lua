-- The generated kernels that work along one dimension: scans, triangular solves, merges and scatters. They are plain:
-- a thread takes one line, or one element, and shares nothing with its neighbours.
local dialect = require "tuner.fusion.dialect"
local expression = require "tuner.fusion.expression"
local graph = require "tuner.graph.graph"
local index = require "tuner.fusion.index"
local launch = require "tuner.fusion.launch"

local lines = {}

local OUTER, INNER, INNERMOST = (" "):rep(4), (" "):rep(8), (" "):rep(12)

---Makes the lane at a variable's position along `dim` of the thread's line.
---@param body Body
---@param shape integer[]
---@param dim integer
---@return fun(variable: string): Lanes
local function along(body, shape, dim)
  return function(variable)
    local at = launch.runs(body, graph.copy(shape, dim, 1), #shape, 1)[1]
    return { graph.copy(at, dim, index.variable(variable, shape[dim])) }
  end
end

local SCAN = [[
    $real total = $start;
    for (Index step = 0; step < $length; step++) {
$statements
    }
]]

---@param context Context
---@param node Node
---@param target Storage
---@return Kernel
function lines.scan(context, node, target)
  local body, dim, reduction = launch.body(context), node.attributes.dim, dialect.reductions[node.attributes.kind]
  local real, lanes = body:real(node.type), along(body, node.shape, dim)("step")
  local term = expression.read(body, context.locate, node.inputs[1], lanes, real)[1]
  body:statement("total = %s;", dialect.apply(reduction.formula, real, "total", term))
  body:store(target, lanes, { "total" })
  return launch.for_items(context, body, node.count // node.shape[dim], (SCAN:gsub("%$(%a+)", {
    real = real, start = dialect.literal(reduction.start, real), length = node.shape[dim],
    statements = body:flush(INNER),
  })))
end

local SOLVE = [[
    for (Index step = 0; step < $order; step++) {
        const Index row = $row;
        $real known = 0;
        for (Index column = $first; column < $last; column++) {
$accumulate
        }
$store
    }
]]

---Substitution, from the left: a thread takes one column of the right-hand side.
---@param context Context
---@param node Node
---@param target Storage
---@return Kernel
function lines.solve(context, node, target)
  local body, order, upper = launch.body(context), node.shape[2], node.attributes.upper
  local real, unknown = body:real(node.type), along(body, node.shape, 2)
  local function coefficient(column)
    local at = graph.copy(unknown("row")[1], 3, index.variable(column, order))
    return expression.read(body, context.locate, node.inputs[1], { at }, real)[1]
  end
  body:statement("known += %s * %s;", coefficient("column"), body:load(target, unknown("column"), real)[1])
  local accumulate = body:flush(INNERMOST)
  local wanted = expression.read(body, context.locate, node.inputs[2], unknown("row"), real)[1]
  body:store(target, unknown("row"), { ("(%s - known) / %s"):format(wanted, coefficient("row")) })
  return launch.for_items(context, body, node.count // order, (SOLVE:gsub("%$(%a+)", {
    order = order, real = real, row = upper and order - 1 .. " - step" or "step", first = upper and "row + 1" or 0,
    last = upper and order or "row", accumulate = accumulate, store = body:flush(INNER),
  })))
end

-- An element's new place is its place in its own run, plus the number of the other run's elements that go before it.
-- NaN is the largest, and equals stay in their order.
local MERGE = [[
    const Index place = item / $spacing % $length, start = place / $run * $run, other = start ^ $run;
    const auto precedes = []($real a, $real b) { return $precedes; };
    Index low = other, high = other + $run < $length ? other + $run : $length;
    $real key;
    {
$read_key
    }
    while (low < high) {
        const Index middle = low + (high - low) / 2;
$read_rival
        if (other < start ? !precedes(key, rival) : precedes(rival, key)) low = middle + 1;
        else high = middle;
    }
    const Index destination = (start < other ? start : other) + (place - start) + (low - other);
$store
]]

---@param context Context
---@param node Node
---@param target Storage
---@return Kernel
function lines.sort(context, node, target)
  local body, dim, order, keys = launch.body(context), node.attributes.dim, node.inputs[1], node.inputs[2]
  local function lanes_at(variable)
    local at = launch.runs(body, node.shape, #node.shape, 1)[1]
    return { graph.copy(at, dim, index.variable(variable, node.shape[dim])) }
  end
  local fields = {
    spacing = graph.product(graph.part(node.shape, dim + 1)), length = node.shape[dim], run = node.attributes.run,
    real = body:real(keys.type),
    precedes = node.attributes.largest and "a > b || (a != a && b == b)" or "a < b || (b != b && a == a)",
  }
  body:statement("key = %s;", expression.read(body, context.locate, keys, lanes_at("place"))[1])
  fields.read_key = body:flush(INNER)
  body:statement("const auto rival = %s;", expression.read(body, context.locate, keys, lanes_at("middle"))[1])
  fields.read_rival = body:flush(INNER)
  body:store(target, lanes_at("destination"), expression.read(body, context.locate, order, lanes_at("place")))
  fields.store = body:flush(OUTER)
  return launch.for_items(context, body, node.count, (MERGE:gsub("%$([%a_]+)", fields)))
end

-- The bits of positive numbers rise with them, up to a NaN without its sign, and those of negative ones fall.
local MAXIMUM_OF_FRACTIONS = [[double *const greatest = &%s, sent = %s;
    const long long bits = sent != sent ? 0x7ff8LL << 48 : __double_as_longlong(sent);
    if (bits >= 0) atomicMax(reinterpret_cast<long long *>(greatest), bits);
    else atomicMin(reinterpret_cast<unsigned long long *>(greatest), static_cast<unsigned long long>(bits));]]

---@param context Context
---@param node Node
---@param target Storage already holds the first input, as i64 for a maximum of integers and otherwise as f64
---@return Kernel
function lines.scatter(context, node, target)
  local body, dim, indices = launch.body(context), node.attributes.dim, node.inputs[2]
  local lanes = launch.runs(body, indices.shape, #indices.shape, 1)
  local position = expression.positions(body, context.locate, indices, lanes, node.shape[dim])[1]
  local value = expression.read(body, context.locate, node.inputs[3], lanes)[1]
  local statement = node.attributes.kind == "sum" and "atomicAdd(&%s, %s);" or
    target.buffer.type == "i64" and "atomicMax(&%s, %s);" or MAXIMUM_OF_FRACTIONS
  body:statement(statement, body:element(target, graph.copy(lanes[1], dim, position)),
                 dialect.types[target.buffer.type].write:format(value))
  return launch.for_items(context, body, indices.count, body:flush(OUTER) .. "\n")
end

return lines
