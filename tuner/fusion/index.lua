-- Index arithmetic for generated kernels. An index is a constant plus multiples of atoms, all of them at least 0. It
-- is simplified as it is built, so that splitting a position into coordinates and joining them again costs nothing,
-- and so that neighbouring elements are seen to be neighbours.

---@class Atom
---@field name string a variable of the kernel
---@field largest integer
---@field remainder_of? { dividend: Index, divisor: integer, quotient: string }

---@class Index
---@field constant integer
---@field terms { atom: Atom, factor: integer }[] in the order of the atoms' names
---@field terms_text? string

---@alias Definer fun(type: string, expression: string): string names an expression, the same one always alike

local index = {}

---@param a integer
---@param b integer
---@return integer
function index.gcd(a, b)
  while b ~= 0 do a, b = b, a % b end
  return a
end

---@param a integer
---@param b integer
---@return integer
function index.ceil_div(a, b)
  return (a + b - 1) // b
end

---@param value integer
---@return Index
function index.constant(value)
  return { constant = value, terms = {} }
end

---An index that runs from 0 to size - 1.
---@param name string
---@param size integer
---@return Index
function index.variable(name, size)
  if size == 1 then return index.constant(0) end
  return { constant = 0, terms = { { atom = { name = name, largest = size - 1 }, factor = 1 } } }
end

---@param position Index
---@return integer
function index.largest(position)
  local largest = position.constant
  for _, term in ipairs(position.terms) do largest = largest + term.atom.largest * term.factor end
  return largest
end

---@param position Index
---@param constant? integer stands in for the index's own
---@return string
function index.text(position, constant)
  if not position.terms_text then
    local parts = {}
    for i, term in ipairs(position.terms) do
      parts[i] = term.factor == 1 and term.atom.name or term.atom.name .. " * " .. term.factor
    end
    position.terms_text = table.concat(parts, " + ")
  end
  local terms = position.terms_text
  constant = constant or position.constant
  return terms == "" and tostring(constant) or constant == 0 and terms or terms .. " + " .. constant
end

---Adds a multiple of `position` to a sum whose terms are its own.
---@param sum Index
---@param position Index
---@param factor integer
local function accumulate(sum, position, factor)
  local terms, given = sum.terms, position.terms
  sum.constant = sum.constant + position.constant * factor
  for i = 1, factor > 0 and #given or 0 do
    local atom, place = given[i].atom, #terms
    while place > 0 and terms[place].atom.name > atom.name do place = place - 1 end
    if place > 0 and terms[place].atom.name == atom.name then
      terms[place].factor = terms[place].factor + given[i].factor * factor
    else
      table.insert(terms, place + 1, { atom = atom, factor = given[i].factor * factor })
    end
  end
end

---Replaces one x / d * d + x % d by x.
---@param sum Index
---@return boolean found
local function rejoin(sum)
  local terms = sum.terms
  for i = 1, #terms do
    local division, factor = terms[i].atom.remainder_of, terms[i].factor
    for j = 1, division and #terms or 0 do
      if terms[j].atom.name == division.quotient and terms[j].factor == factor * division.divisor then
        table.remove(terms, math.max(i, j))
        table.remove(terms, math.min(i, j))
        accumulate(sum, division.dividend, factor)
        return true
      end
    end
  end
  return false
end

---constant + positions[1] * factors[1] + positions[2] * factors[2] + ...
---@param positions Index[]
---@param factors integer[]
---@param constant? integer
---@return Index
function index.sum(positions, factors, constant)
  local sum = { constant = constant or 0, terms = {} }
  for i = 1, #positions do accumulate(sum, positions[i], factors[i]) end
  repeat until not rejoin(sum)
  return sum
end

---@param position Index
---@param unit integer
---@return Index units, Index rest the terms that are no multiples of the unit
local function in_units(position, unit)
  local units, rest = index.constant(position.constant // unit), index.constant(position.constant % unit)
  for _, term in ipairs(position.terms) do
    if term.factor % unit == 0 then
      table.insert(units.terms, { atom = term.atom, factor = term.factor // unit })
    else
      table.insert(rest.terms, term)
    end
  end
  return units, rest
end

---@param define Definer
---@param position Index
---@param divisor integer
---@return Index quotient, Index remainder
local function divide(define, position, divisor)
  local whole, rest = in_units(position, divisor)
  if index.largest(rest) < divisor then return whole, rest end
  -- What stays below a factor of the divisor cannot change the quotient. With that left out, the lanes of a vector or
  -- the elements of a line share one division.
  local common = 1
  for _, least in ipairs(rest.terms) do
    local unit = divisor
    for _, term in ipairs(rest.terms) do unit = term.factor >= least.factor and index.gcd(unit, term.factor) or unit end
    if unit > common and index.largest(select(2, in_units(rest, unit))) < unit then common = unit end
  end
  local dividend, below = in_units(rest, common)
  local reduced = divisor // common
  local text = index.text(dividend)
  local quotient_name = define("Index", ("(%s) / %d"):format(text, reduced))
  local quotient = index.variable(quotient_name, index.largest(dividend) // reduced + 1)
  local remainder = index.variable(define("Index", ("(%s) %% %d"):format(text, reduced)), reduced)
  remainder.terms[1].atom.remainder_of = { dividend = dividend, divisor = reduced, quotient = quotient_name }
  return index.sum({ whole, quotient }, { 1, 1 }), index.sum({ remainder, below }, { common, 1 })
end

---The coordinates of a row-major position.
---@param define Definer
---@param position Index
---@param shape integer[]
---@return Index[]
function index.split(define, position, shape)
  local coordinates, first = {}, 1
  while first < #shape and shape[first] == 1 do
    coordinates[first], first = index.constant(0), first + 1
  end
  for dim = #shape, first + 1, -1 do position, coordinates[dim] = divide(define, position, shape[dim]) end
  coordinates[first] = position
  return coordinates
end

---Dense strides: row-major, except that dimension `inner` varies fastest.
---@param shape integer[]
---@param inner? integer
---@return integer[]
function index.strides(shape, inner)
  inner = inner or #shape
  local strides, stride = { [inner] = 1 }, shape[inner]
  for dim = #shape, 1, -1 do
    if dim ~= inner then strides[dim], stride = stride, stride * shape[dim] end
  end
  return strides
end

---The longest runs, of a length that divides `size`, within which only the constant moves.
---@param position Index
---@param size integer
---@return Index run, integer length
local function in_runs(position, size)
  local common = size
  for _, term in ipairs(position.terms) do common = index.gcd(common, term.factor) end
  local run = index.constant(position.constant // common)
  for i, term in ipairs(position.terms) do run.terms[i] = { atom = term.atom, factor = term.factor // common } end
  return run, common
end

---size - 1 - position, in which vectors stay vectors.
---@param define Definer
---@param position Index
---@param size integer
---@return Index
function index.mirror(define, position, size)
  local run, length = in_runs(position, size)
  local mirrored = define("Index", ("%d - (%s)"):format(size // length - 1, index.text(run)))
  return index.sum({ index.variable(mirrored, size // length) }, { length }, length - 1 - position.constant % length)
end

---position - shift where that is from 0 to size - 1, and elsewhere a number that is safe to read at.
---@param define Definer
---@param position Index
---@param shift integer
---@param size integer
---@return Index clamped, string? inside the condition, unless it always holds
function index.clamp(define, position, shift, size)
  if position.constant >= shift and index.largest(position) - shift < size then
    return index.sum({ position }, { 1 }, -shift), nil
  end
  local reduced, common = in_runs(position, index.gcd(size, shift))
  if common > 1 then -- whole vectors are inside or outside, and stay vectors
    local clamped, inside = index.clamp(define, reduced, shift // common, size // common)
    return index.sum({ clamped }, { common }, position.constant % common), inside
  end
  local shifted = define("Index", ("Index(%s) - Index(%d)"):format(index.text(position), shift)) -- wraps below 0
  local inside = define("bool", ("%s < %d"):format(shifted, size))
  return index.variable(define("Index", ("%s ? %s : 0"):format(inside, shifted)), size), inside
end

return index
