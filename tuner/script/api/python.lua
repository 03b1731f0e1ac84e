-- Python's meaning for the operations whose Lua meaning differs. Scripts get it as require "tunefork.python".
-- Lists and tuples are both Lua lists. An integer that would not fit 64 bits is an error, never a wrapped value.
local check = require "tuner.base.check"

local ZERO_DIVISION = "division by zero"
-- Sixteen times as many values as a parameter may have.
local MAX_LENGTH = 1 << 20

local python = {}

---@param value any
---@return number
function python.number(value)
  if type(value) == "boolean" then
    return value and 1 or 0
  end
  return check.type(value, "number", "an operand")
end

---@param value any
---@return integer
function python.integer(value)
  value = python.number(value)
  return math.type(value) == "integer" and value or check.fail("%s is a float where an integer is needed", value)
end

---@param value any
---@return boolean
function python.bool(value)
  return value ~= false and value ~= 0 and value ~= "" and not (type(value) == "table" and #value == 0)
end

---@param result number
---@param estimate number the same in floating point
---@return number
local function fitting(result, estimate)
  if math.type(result) == "integer" and math.abs(estimate) >= 2.0 ^ 63 then
    check.fail("an integer does not fit 64 bits")
  end
  return result
end

---@param length number
local function check_length(length)
  if length > MAX_LENGTH then
    check.fail("a list is longer than the limit of %d", MAX_LENGTH)
  end
end

---@param list any
---@return any[]
function python.list(list)
  return table.move(check.type(list, "table", "what is iterated over"), 1, #list, 1, {})
end

-- Joins the lists that `each` gives for the items of `list`: one `for` of a comprehension.
---@param list any[]
---@param each fun(item: any): any[]
---@return any[]
function python.collect(list, each)
  local joined = {}
  for _, item in ipairs(python.list(list)) do
    local part = each(item)
    check_length(#joined + #part)
    table.move(part, 1, #part, #joined + 1, joined)
  end
  return joined
end

---@param first integer
---@param stop integer?
---@param step integer?
---@return integer[]
function python.range(first, stop, step)
  if stop == nil then
    first, stop = 0, first
  end
  first, stop, step = python.integer(first), python.integer(stop), step == nil and 1 or python.integer(step)
  check_length(step ~= 0 and (stop + 0.0 - first) / step or check.fail("the step of range is zero"))
  local list = {}
  for value = first, stop - (step > 0 and 1 or -1), step do
    list[#list + 1] = value
  end
  return list
end

---@param left any
---@param right any
---@return any
function python.add(left, right)
  if type(left) == "table" and type(right) == "table" then
    return python.collect({ left, right }, python.list)
  elseif type(left) == "string" and type(right) == "string" then
    return left .. right
  end
  left, right = python.number(left), python.number(right)
  return fitting(left + right, left + 0.0 + right)
end

---@param left any
---@param right any
---@return any
function python.multiply(left, right)
  if type(right) == "table" or type(right) == "string" then
    left, right = right, left
  end
  if type(left) == "table" or type(left) == "string" then
    local copies = python.collect(python.range(right), function() return type(left) == "table" and left or { left } end)
    return type(left) == "table" and copies or table.concat(copies)
  end
  left, right = python.number(left), python.number(right)
  return fitting(left * right, left * 1.0 * right)
end

---@param value any
---@return number
function python.divisor(value)
  return python.number(value) ~= 0 and python.number(value) or check.fail(ZERO_DIVISION)
end

---@param base any
---@param exponent any
---@return number
function python.pow(base, exponent)
  base, exponent = python.number(base), python.number(exponent)
  local estimate = (exponent < 0 and python.divisor(base) or base) ^ exponent
  if math.type(base) == "float" or math.type(exponent) == "float" or exponent < 0 then
    return check.finite(estimate, "a power")
  end
  local result = fitting(1, estimate)
  for _ = 1, math.min(exponent, 64 + exponent % 2) do
    result = result * base
  end
  return result
end

---@param value any
---@param places any
---@return integer
function python.shift_left(value, places)
  return python.multiply(python.integer(value), python.integer(python.pow(2, places)))
end

---@param value any
---@param places any
---@return integer
function python.shift_right(value, places)
  return python.integer(value) // python.integer(python.pow(2, math.min(python.integer(places), 62)))
end

---@param left any
---@param right any
---@return boolean
function python.equal(left, right)
  if type(left) == "table" and type(right) == "table" then
    local same = #left == #right
    for i = 1, #left do
      same = same and python.equal(left[i], right[i])
    end
    return same
  end
  return (type(left) == "boolean" and python.number(left) or left) ==
    (type(right) == "boolean" and python.number(right) or right)
end

-- What `<` can compare as Python does: a string stays, so that comparing it with a number is an error.
---@param value any
---@return number|string
function python.ordered(value)
  return type(value) == "string" and value or python.number(value)
end

---@param container any
---@param wanted any
---@return boolean
function python.contains(container, wanted)
  if type(container) == "string" then
    return container:find(check.type(wanted, "string", "what is looked for in a string"), 1, true) ~= nil
  end
  return python.any(python.collect(container, function(item) return { python.equal(item, wanted) } end))
end

---@param list any
---@param position any
---@return any
function python.index(list, position)
  local count = #check.type(list, "table", "what is indexed")
  position = python.integer(position)
  if position >= count or position < -count then
    check.fail("index %d is outside a list of %d", position, count)
  end
  return list[position % count + 1]
end

-- `a and b` or `a or b` as a value: `left` if its truth is `decisive`.
---@param decisive boolean
---@param left any
---@param right fun(): any
---@return any
function python.unless(decisive, left, right)
  if python.bool(left) == decisive then
    return left
  end
  return right()
end

-- A condition that divides by zero does not hold.
---@param condition fun(): boolean
---@return boolean
function python.holds(condition)
  local ran, result = pcall(condition)
  if not ran and result ~= ZERO_DIVISION then
    error(result, 0)
  end
  return ran and result
end

---@param list any[]
---@return any[]
function python.sorted(list)
  list = python.list(list)
  table.sort(list, function(left, right) return python.ordered(left) < python.ordered(right) end)
  return list
end

for name, position in next, { min = 0, max = -1 } do
  python[name] = function(...)
    return python.index(python.sorted(select("#", ...) == 1 and ... or { ... }), position)
  end
end

for name, decisive in next, { any = true, all = false } do
  python[name] = function(list)
    for _, item in ipairs(python.list(list)) do
      if python.bool(item) == decisive then
        return decisive
      end
    end
    return not decisive
  end
end

---@param list any[]
---@return number
function python.sum(list)
  local total = 0
  for _, item in ipairs(python.list(list)) do
    total = python.add(total, item)
  end
  return total
end

for name, run in next, {
  abs = math.abs, ceil = math.ceil, floor = math.floor,
  float = function(value) return value + 0.0 end,
  int = function(value) return value < 0 and math.ceil(value) or math.floor(value) end,
  round = function(value) return math.floor(value + 0.5) - (value % 2 == 0.5 and 1 or 0) end, -- halves go to even
  sqrt = function(value) return check.finite(math.sqrt(value), "a square root") end,
  log2 = function(value) return check.finite(math.log(value, 2), "a logarithm") end,
} do
  python[name] = function(value) return run(python.number(value)) end
end

---@param value any
---@return integer
function python.len(value)
  return type(value) == "string" and utf8.len(value) or #python.list(value)
end

return python
