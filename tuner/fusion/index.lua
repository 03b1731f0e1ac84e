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
  local parts = {}
  for i, term in ipairs(position.terms) do
    parts[i] = term.factor == 1 and term.atom.name or term.atom.name .. " * " .. term.factor
  end
  constant = constant or position.constant
  if constant ~= 0 or #parts == 0 then parts[#parts + 1] = constant end
  return table.concat(parts, " + ")
end

---constant + positions[1] * factors[1] + positions[2] * factors[2] + ...
---@param positions Index[]
---@param factors integer[]
---@param constant? integer
---@return Index
function index.sum(positions, factors, constant)
  local sum, list, named = index.constant(constant or 0), {}, {}
  local function add(position, factor)
    sum.constant = sum.constant + position.constant * factor
    for _, term in ipairs(position.terms) do
      local name = term.atom.name
      if not named[name] then
        named[name] = { atom = term.atom, factor = 0 }
        list[#list + 1] = named[name]
      end
      named[name].factor = named[name].factor + term.factor * factor
    end
  end
  for i, position in ipairs(positions) do add(position, factors[i]) end
  repeat -- x / d * d + x % d is x
    local joined = false
    for _, term in ipairs(list) do
      local division, factor = term.atom.remainder_of, term.factor
      local quotient = division and named[division.quotient]
      if quotient and factor > 0 and quotient.factor == factor * division.divisor then
        term.factor, quotient.factor, joined = 0, 0, true
        add(division.dividend, factor)
      end
    end
  until not joined
  for _, term in ipairs(list) do
    if term.factor > 0 then sum.terms[#sum.terms + 1] = term end
  end
  if sum.terms[2] then table.sort(sum.terms, function(a, b) return a.atom.name < b.atom.name end) end
  return sum
end

---@param define Definer
---@param position Index
---@param divisor integer
---@return Index quotient, Index remainder
local function divide(define, position, divisor)
  local whole, rest = index.constant(position.constant // divisor), index.constant(position.constant % divisor)
  local common = divisor
  for _, term in ipairs(position.terms) do
    if term.factor % divisor == 0 then
      table.insert(whole.terms, { atom = term.atom, factor = term.factor // divisor })
    else
      table.insert(rest.terms, term)
      common = index.gcd(common, term.factor)
    end
  end
  if index.largest(rest) < divisor then return whole, rest end
  -- Taking the common factor out lets the lanes of one vector share a single division.
  local dividend, reduced = index.constant(rest.constant // common), divisor // common
  for i, term in ipairs(rest.terms) do dividend.terms[i] = { atom = term.atom, factor = term.factor // common } end
  local text = index.text(dividend)
  local quotient_name = define("Index", ("(%s) / %d"):format(text, reduced))
  local quotient = index.variable(quotient_name, index.largest(dividend) // reduced + 1)
  local remainder = index.variable(define("Index", ("(%s) %% %d"):format(text, reduced)), reduced)
  remainder.terms[1].atom.remainder_of = { dividend = dividend, divisor = reduced, quotient = quotient_name }
  return index.sum({ whole, quotient }, { 1, 1 }), index.sum({ remainder }, { common }, rest.constant % common)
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
  local common = index.gcd(size, shift)
  for _, term in ipairs(position.terms) do common = index.gcd(common, term.factor) end
  if common > 1 then -- whole vectors are inside or outside, and stay vectors
    local reduced = index.constant(position.constant // common)
    for i, term in ipairs(position.terms) do reduced.terms[i] = { atom = term.atom, factor = term.factor // common } end
    local clamped, inside = index.clamp(define, reduced, shift // common, size // common)
    return index.sum({ clamped }, { common }, position.constant % common), inside
  end
  local shifted = define("Index", ("Index(%s) - Index(%d)"):format(index.text(position), shift)) -- wraps below 0
  local inside = define("bool", ("%s < %d"):format(shifted, size))
  return index.variable(define("Index", ("%s ? %s : 0"):format(inside, shifted)), size), inside
end

return index
