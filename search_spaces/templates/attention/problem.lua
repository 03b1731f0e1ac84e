-- A region of attention as its families see it: stacks of matrices, each without its repeats.
local form = require "templates.attention.form"

---@class Stack
---@field all Node with a matrix for each of the result's
---@field own Node [matrices / group, rows, columns]
---@field group integer neighbours in `all` that are equal
---@field count integer
---@field rows integer
---@field columns integer

---@class Placed a stack whose rows are contiguous, and whose matrices are evenly spaced in runs of `heads`
---@field address Address
---@field heads integer
---@field columns integer with any padding and low parts
---@field strides integer[] between runs, matrices and rows, in elements

---@class Problem: Form
---@field region Region
---@field q Stack
---@field k Stack
---@field v Stack
---@field mask Stack? one that selects or is added
---@field masks_keys boolean whether all queries have the same row of that
local Problem = {}
Problem.__index = Problem

local known = setmetatable({}, { __mode = "k" })

---@param a integer
---@param b integer
---@return integer
function Problem.gcd(a, b)
  while b > 0 do a, b = b, a % b end
  return a
end

---@param shape integer[]
---@param first integer
---@return integer
local function count_from(shape, first)
  local count = 1
  for dim = first, #shape do count = count * shape[dim] end
  return count
end

---How many neighbouring blocks of elements are equal by construction, when `x` is broadcast to `shape`.
---@param x Node
---@param shape integer[]
---@param block integer
---@return integer
local function repeats(x, shape, block)
  local count, inner, own, times = count_from(shape, 1), 1, 1, 1
  if x.count == 1 then return count // block end
  for back = 0, x.count < count and #shape - 1 or -1 do
    local size, mine = shape[#shape - back], x.shape[#x.shape - back] or 1
    if inner < block then
      inner, own = inner * size, own * mine
      if inner > block then return 1 end
    elseif mine > 1 then
      return times * Problem.gcd(repeats(x, x.shape, own), size)
    else
      times = times * size
    end
  end
  if x.count < count then return times end
  for position, dim in ipairs(x.op == "permute" and x.attributes.dims or {}) do
    if dim ~= position and block % count_from(x.shape, position) > 0 then return 1 end
  end
  local keeps_order = x.op == "reshape" or x.op == "permute"
  if not keeps_order and x.op ~= "expand" and x.op ~= "map" then return 1 end
  times = count // block
  for _, input in ipairs(x.inputs) do
    times = times == 1 and 1 or Problem.gcd(times, repeats(input, keeps_order and input.shape or x.shape, block))
  end
  return times
end

---@param x Node
---@param rows integer
---@param columns integer
---@return Stack
local function stack_of(x, rows, columns)
  local all = ref.reshape(x, -1, rows, columns)
  local group = repeats(all, all.shape, rows * columns)
  local own = ref.reshape(ref.slice(ref.reshape(all, -1, group, rows, columns), 2, 0, 1), -1, rows, columns)
  return { all = all, own = own, group = group, count = own.shape[1], rows = rows, columns = columns }
end

---An operand of the operator, with a matrix for each of the result's.
---@param x Node
---@param shape integer[] the result's
---@return Node
local function for_each_head(x, shape)
  local rank = #x.shape
  local own, heads = x.shape[rank - 2] or 1, shape[#shape - 2] or 1
  local apart, all = { table.unpack(x.shape, 1, rank - 3) }, { table.unpack(shape, 1, #shape - 3) }
  table.move({ own, 1, x.shape[rank - 1], x.shape[rank] }, 1, 4, #apart + 1, apart)
  table.move({ own, heads // own, x.shape[rank - 1], x.shape[rank] }, 1, 4, #all + 1, all)
  return ref.expand(ref.reshape(x, apart), all)
end

---Models often scale the queries in place of the scores, which would cost a copy.
---@param x Node
---@return Node, number factor
local function unscaled(x)
  if x.op == "reshape" or x.op == "expand" or x.op == "permute" then
    local inner, factor = unscaled(x.inputs[1])
    return factor == 1 and x or ref[x.op](inner, x.attributes.dims or x.shape), factor
  end
  local factor = x.op == "map" and form.factor_of(x, 1)
  if factor and factor > 1e-6 and factor < 1e6 and x.inputs[1].count == x.count then return x.inputs[1], factor end
  return x, 1
end

---@param region Region
---@return Problem
function Problem.of(region)
  if known[region] then return known[region] end
  local self = setmetatable(form.of(region.anchor, function() return 1 end), Problem)
  local s, shape, q, k, v, mask = self.sizes, { table.unpack(region.anchor.shape) }, table.unpack(self.operands)
  if self.chain then
    k, mask = ref.transpose(k), self.kind ~= form.FUNCTION and form.joined_mask(self) or nil
  else
    q, k, v, shape[#shape] = for_each_head(q, shape), for_each_head(k, shape), for_each_head(v, shape), s.keys
    mask = mask and ref.expand(mask, shape)
  end
  local q_factor, k_factor
  q, q_factor = unscaled(q)
  k, k_factor = unscaled(k)
  self.scale, self.gain = self.scale * q_factor * k_factor, self.gain and self.gain * q_factor * k_factor
  self.q, self.k, self.v = stack_of(q, s.queries, s.width), stack_of(k, s.keys, s.width),
                           stack_of(v, s.keys, s.value_width)
  self.mask = mask and stack_of(mask, s.queries, s.keys)
  self.masks_keys = mask ~= nil and repeats(mask, mask.shape, s.keys) % s.queries == 0
  self.region, known[region] = region, self
  return self
end

---Where a stack of 16-bit values lies, if its rows can be copied from there.
---@param stack Stack
---@return Placed?
function Problem:in_place(stack)
  for heads = 1, stack.count do
    local view = stack.count % heads == 0 and
      self.region:view(ref.reshape(stack.own, -1, heads, stack.rows, stack.columns))
    if view and view.type == self.region.match.narrow and view.strides[4] == 1 then
      local strides, is_aligned = { table.unpack(view.strides, 1, 3) }, view.offset % 8 == 0
      for dim = 1, 3 do
        strides[dim] = view.shape[dim] == 1 and stack.columns or strides[dim]
        is_aligned = is_aligned and strides[dim] > 0 and strides[dim] % 8 == 0
      end
      return is_aligned and { address = view.address, heads = heads, columns = stack.columns, strides = strides } or
        nil
    end
  end
end

---Functors with the mask's, as mask_pair calls it.
---@return Functors
function Problem:functors()
  local s, code = self.sizes, self.region:functors()
  local access = { shape = { s.matrices, s.queries, s.keys }, width = 2 - s.keys % 2 }
  if self.kind == form.FUNCTION then
    access.given = { self.product }
    code:load("score", self.chain[#self.chain].node, access)
  elseif self.mask then
    code:load("load_mask", self.mask.all, access)
  end
  return code
end

---Adds `finish` and `store`.
---@param code Functors
---@param width integer
function Problem:add_results(code, width)
  local access = { shape = { self.sizes.matrices, self.sizes.queries, self.sizes.value_width }, width = width }
  code:epilogue("finish", access)
  code:store("store", access)
end

---@param own table a kernel's macros
---@return table those with the ones of common.cuh
function Problem:defines(own)
  local s = self.sizes
  own.WIDTH, own.VALUE_WIDTH, own.SCALE, own.CAUSAL = s.width, s.value_width, self.scale, self.is_causal
  own.OPERAND = self.region.match.narrow == "bf16" and "Operand::bf16" or "Operand::fp16"
  own.MASK, own.MASK_WIDTH, own.EMPTY_IS_NAN = self.kind, 2 - s.keys % 2, self.chain ~= nil or not self.mask
  return own
end

---@param ... any[]
---@return any[] the items of those lists and then the region's tensors
function Problem:arguments(...)
  local lists, all = { ... }, {}
  lists[#lists + 1] = self.region.arguments
  for _, list in ipairs(lists) do table.move(list, 1, #list, #all + 1, all) end
  return all
end

return Problem
