-- Sizes that remember how they were computed. Each is a node on a tape and also has its value at one sample shape, so
-- a comparison takes the sample's branch and leaves a condition on the tape: the trace holds wherever all of them do.
local check = require "tuner.base.check"
local native = require "native"

-- A constraint is run once for each way through its comparisons.
local MAX_COMPARISONS = 10
local FOLLOWED = "+ - * // %, comparisons, ceil_div, round_up, math.min and math.max"

---@class Symbol
---@field within fun(self: Symbol, low: integer?, high: integer?): Symbol
---@field pinned fun(self: Symbol): integer?
---@alias Quantity integer|Symbol

---@class Tape
---@field nodes table[] { op, left, right }, or { op = "dimension", left = its position from 0 }
---@field conditions Quantity[] each must be nonzero
---@field known table<string, Symbol>
---@field symbols Symbol[] one for each node
---@field may_pin table<Symbol, boolean>? false for those that may not be macros; without it none may
---@field required table<Quantity, boolean>
---@field forced boolean[]? while a constraint is explored, the answers to its first comparisons
---@field asked table[]? and, for each comparison so far, the node that says it holds and the recipe of its opposite

local symbols = {}

symbols.operations = {
  add = function(a, b) return a + b end,
  sub = function(a, b) return a - b end,
  mul = function(a, b) return a * b end,
  div = function(a, b) return b ~= 0 and a // b or 0 end,
  mod = function(a, b) return b ~= 0 and a % b or 0 end,
  min = math.min,
  max = math.max,
  lt = function(a, b) return a < b and 1 or 0 end,
  le = function(a, b) return a <= b and 1 or 0 end,
  eq = function(a, b) return a == b and 1 or 0 end,
  ne = function(a, b) return a ~= b and 1 or 0 end,
}

-- A symbol with no node came from arithmetic that cannot be followed. That matters only if the plan uses it.
---@type table<Symbol, { tape: Tape, value: number, node: integer? }>
local facts = setmetatable({}, { __mode = "k" })
local methods = {}
local meta = { __index = methods, __name = "size", __metatable = false }

---@param tape Tape
---@param value number
---@param node integer?
---@return Symbol
local function new(tape, value, node)
  local symbol = native.object(meta)
  facts[symbol] = { tape = tape, value = value, node = node }
  return symbol
end

---@param value any
---@return boolean
function symbols.is_symbol(value)
  return facts[value] ~= nil
end

---@param value any
---@return any
function symbols.sample(value)
  return facts[value] and facts[value].value or value
end

---@param value any
---@return boolean
local function is_followed(value)
  if facts[value] then
    return facts[value].node ~= nil
  end
  return math.type(value) == "integer" and math.abs(value) <= check.largest
end

-- An operand as plain data: an integer, or { node = N } with N from 0.
---@param value any
---@return integer|table
function symbols.encode(value)
  if not is_followed(value) then
    check.fail("a size may only meet whole numbers, in %s", FOLLOWED)
  end
  return facts[value] and { node = facts[value].node } or value
end

---@return Tape
function symbols.tape()
  return { nodes = {}, conditions = {}, known = {}, symbols = {}, required = {} }
end

---@param tape Tape
---@param node table
---@param value integer
---@return Symbol
local function record(tape, node, value)
  local key = native.json(node)
  if not tape.known[key] then
    tape.known[key] = new(tape, value, #tape.nodes)
    tape.nodes[#tape.nodes + 1], tape.symbols[#tape.nodes + 1] = node, tape.known[key]
  end
  return tape.known[key]
end

---@param tape Tape
---@param position integer
---@param value integer
---@return Symbol
function symbols.dimension(tape, position, value)
  return record(tape, { op = "dimension", left = position, right = 0 }, value)
end

-- The value of `operation(...)` at the sample, as a symbol that no plan may use.
---@param operation function
---@param ... any
---@return any
function symbols.unfollowed(operation, ...)
  local values, tape = table.pack(...), nil
  for i = 1, values.n do
    tape, values[i] = facts[values[i]] and facts[values[i]].tape or tape, symbols.sample(values[i])
  end
  if not tape then
    return operation(...)
  end
  return new(tape, (operation(table.unpack(values, 1, values.n))))
end

local NEUTRAL = { add = 0, sub = 0, mul = 1, div = 1 }

---@param op string
---@param left any
---@param right any
---@return any
function symbols.apply(op, left, right)
  local operation, known = symbols.operations[op], facts[left] or facts[right]
  if not known or not is_followed(left) or not is_followed(right) then
    return symbols.unfollowed(operation, left, right)
  elseif right == NEUTRAL[op] then
    return left
  elseif op == "mul" and left == 1 then
    return right
  elseif op == "mod" and right == 1 or op == "mul" and (left == 0 or right == 0) then
    return 0
  end
  return record(known.tape, { op = op, left = symbols.encode(left), right = symbols.encode(right) },
                operation(symbols.sample(left), symbols.sample(right)))
end

---@param tape Tape
---@param condition Quantity
function symbols.require(tape, condition)
  if condition ~= 1 and not tape.required[condition] then
    tape.required[condition], tape.conditions[#tape.conditions + 1] = true, symbols.encode(condition)
  end
end

-- What each symbol so far would be with `value` in place of `replaced`. Those that it does not reach stay themselves.
---@param tape Tape
---@param replaced Symbol
---@param value integer
---@return table<Symbol, Quantity>
function symbols.substitute(tape, replaced, value)
  local twins = { [replaced] = value }
  local function twin(operand) return type(operand) == "table" and twins[tape.symbols[operand.node + 1]] or operand end
  for i = 1, #tape.nodes do
    local node, symbol = tape.nodes[i], tape.symbols[i]
    twins[symbol] = twins[symbol] or node.op == "dimension" and symbol or
      symbols.apply(node.op, twin(node.left), twin(node.right))
  end
  return twins
end

local OPPOSITE = { lt = "le", le = "lt", eq = "ne" }

---@param op "lt"|"le"|"eq"
---@param left any
---@param right any
---@return boolean
function symbols.compare(op, left, right)
  local tape, holds = (facts[left] or facts[right]).tape, symbols.apply(op, left, right)
  symbols.encode(holds)
  if not tape.forced then
    local answer = symbols.sample(holds) == 1
    symbols.require(tape, answer and holds or symbols.apply(OPPOSITE[op], right, left))
    return answer
  elseif #tape.asked == MAX_COMPARISONS then
    check.fail("a constraint may compare sizes %d times", MAX_COMPARISONS)
  end
  tape.asked[#tape.asked + 1] = { holds, { OPPOSITE[op], right, left } }
  return tape.forced[#tape.asked] ~= false
end

---@param condition Quantity
---@param outcome Quantity
---@return Quantity
local function both(condition, outcome)
  return outcome == 1 and condition or outcome == 0 and 0 or symbols.apply("min", condition, outcome)
end

-- An operand that is 1 at the shapes where `test` returns true, whichever way it goes, and 0 elsewhere.
---@param tape Tape
---@param test fun(): boolean
---@param forced boolean[]
---@return Quantity
function symbols.explore(tape, test, forced)
  tape.forced, tape.asked = forced, {}
  local passed, open = test(), tape.asked[#forced + 1]
  tape.forced = nil
  if not open then
    return passed and 1 or 0
  end
  local outcomes = {}
  for i, answer in ipairs { true, false } do
    local longer = { table.unpack(forced) }
    longer[#longer + 1] = answer
    outcomes[i] = symbols.explore(tape, test, longer)
  end
  if rawequal(outcomes[1], outcomes[2]) then
    return outcomes[1]
  end
  local yes, no = both(open[1], outcomes[1]), both(symbols.apply(table.unpack(open[2])), outcomes[2])
  return no == 0 and yes or yes == 0 and no or symbols.apply("max", yes, no)
end

-- The API calls this in place of its own checks of a whole number. No node exceeds 2^53, so larger limits need none.
---@param low integer?
---@param high integer?
---@return Symbol
function methods:within(low, high)
  symbols.encode(self)
  symbols.require(facts[self].tape, low and symbols.apply("le", low, self) or 1)
  symbols.require(facts[self].tape, high and symbols.apply("le", self, high) or 1)
  return self
end

-- Its value, as a macro needs it. The trace then holds only where it has that value.
---@return integer?
function methods:pinned()
  local tape = facts[self].tape
  if not tape.may_pin or tape.may_pin[self] == false or not is_followed(self) then
    return nil
  end
  symbols.require(tape, symbols.apply("eq", self, facts[self].value))
  return math.tointeger(facts[self].value)
end

for event, op in next, { __add = "add", __sub = "sub", __mul = "mul", __idiv = "div", __mod = "mod" } do
  meta[event] = function(left, right) return symbols.apply(op, left, right) end
end
meta.__unm = function(value) return symbols.apply("sub", 0, value) end
meta.__div = function(...) return symbols.unfollowed(function(a, b) return a / b end, ...) end
meta.__pow = function(...) return symbols.unfollowed(function(a, b) return a ^ b end, ...) end
meta.__lt = function(left, right) return symbols.compare("lt", left, right) end
meta.__le = function(left, right) return symbols.compare("le", left, right) end
meta.__tostring = function() check.fail("a size may only reach sizes, offsets and whole-number arguments") end
meta.__concat = meta.__tostring

return symbols
