-- Device memory as scripts see it: the task's tensors, scratch buffers, and addresses inside them.
local check = require "tuner.base.check"
local distributions = require "tuner.script.api.distributions"
local elements = require "tuner.script.api.elements"
local native = require "native"

local MAX_RANK = 8

---@class Buffer
---@field role "input"|"output"|"inout"|"scratch"|"expected"
---@field name string?
---@field type string
---@field shape integer[]
---@field count integer
---@field bytes integer
---@field index integer? a tensor's position, from 0
---@field distribution Distribution?
---@field is_promised boolean? its values never leave that distribution
---@field may_be_infinite boolean?
---@field allowance { absolute: number?, relative: number? }?
---@field is_weight boolean? --weights gives its values
---@field expected Buffer? where a reference puts this output's float64 answer
local methods = {}

---@class Address
---@field buffer Buffer?
---@field offset_bytes integer

local buffers = {}
local new_buffer, new_address, is_address
new_buffer, buffers.is_buffer = check.class("buffer", methods)
new_address, is_address = check.class("address")

buffers.nullptr = new_address { offset_bytes = 0 }

---@param role string
---@param element_type string
---@param ... integer|integer[]
---@return Buffer
local function declare(role, element_type, ...)
  check.choice(element_type, elements.names, "element type")
  local sizes = type((...)) == "table" and table.pack(table.unpack((...))) or table.pack(...)
  if sizes.n == 0 or sizes.n > MAX_RANK then
    check.fail("%s takes a type and from 1 to %d sizes", role, MAX_RANK)
  end
  local shape, count = {}, 1
  for i = 1, sizes.n do
    shape[i] = check.whole(sizes[i], ("size %d of this %s"):format(i, role), 1)
    if count > check.largest // 8 // shape[i] then
      check.fail("this %s is too large for any GPU's memory: it has more than 2^50 elements", role)
    end
    count = count * shape[i]
  end
  return new_buffer { role = role, type = element_type, shape = shape, count = count,
                      bytes = count * elements.bytes(element_type) }
end

for _, role in ipairs { "input", "output", "inout", "scratch" } do
  buffers[role] = function(...) return declare(role, ...) end
end

---@param declared Buffer
---@return Buffer
local function copy_of(declared)
  local copy = declare(declared.role, declared.type, declared.shape)
  copy.distribution, copy.is_promised = declared.distribution, declared.is_promised
  copy.is_weight, copy.may_be_infinite = declared.is_weight, declared.may_be_infinite
  copy.allowance = declared.allowance
  return copy
end

-- Where the GPU worker tells a reference's kernels how to round: the answer's place for one past the last tensor.
---@param tensor_count integer
---@return Buffer
function buffers.rounding(tensor_count)
  local place = declare("expected", "u8", 1)
  place.index = tensor_count
  return place
end

-- Makes a declared tensor the task's own, at position `index`.
---@param declared Buffer
---@param name string
---@param index integer
---@return Buffer
function buffers.adopt(declared, name, index)
  local tensor = copy_of(declared)
  tensor.name, tensor.index = name, index
  if tensor.role ~= "input" then
    tensor.expected = declare("expected", "f64", tensor.shape)
    tensor.expected.name, tensor.expected.index = name, index
  end
  return tensor
end

---@param self any
---@param usage string
local function check_receiver(self, usage)
  if not buffers.is_buffer(self) then
    check.fail("call this method with a colon, as in %s", usage)
  end
end

for _, name in ipairs { "from", "promised" } do
  methods[name] = native.anchored(function(self, distribution)
    check_receiver(self, ('input("f32", n):%s(uniform(0, 1))'):format(name))
    if self.role ~= "input" and self.role ~= "inout" then
      check.fail("only an input or an inout tensor takes :%s", name)
    end
    if not distributions.is_distribution(distribution) then
      check.fail(":%s takes a distribution such as uniform(0, 1), not %s", name, check.show(distribution))
    end
    local drawn = copy_of(self)
    drawn.distribution, drawn.is_promised = distribution, name == "promised"
    return drawn
  end)
end

methods.infinite = native.anchored(function(self)
  check_receiver(self, 'output("f32", n):infinite()')
  if self.role ~= "output" and self.role ~= "inout" or not elements.is_float(self.type) then
    check.fail("only a floating-point output or inout tensor takes :infinite")
  end
  local marked = copy_of(self)
  marked.may_be_infinite = true
  return marked
end)

methods.within = native.anchored(function(self, given)
  check_receiver(self, 'output("f32", n):within { absolute = 0.01 }')
  if self.role ~= "output" and self.role ~= "inout" or not elements.is_float(self.type) then
    check.fail("only a floating-point output or inout tensor takes :within")
  end
  check.fields(given, { "absolute", "relative" }, ":within")
  local marked, absolute, relative = copy_of(self), given.absolute or 0, given.relative or 0
  if check.finite(absolute, "absolute") < 0 or check.finite(relative, "relative") < 0 or relative >= 1 then
    check.fail(":within takes an absolute difference from 0, and a relative one from 0 to below 1")
  end
  marked.allowance = { absolute = absolute, relative = relative }
  return marked
end)

methods.weight = native.anchored(function(self)
  check_receiver(self, 'input("f32", n):weight()')
  if self.role ~= "input" then
    check.fail("only an input tensor can be a weight")
  end
  local marked = copy_of(self)
  marked.is_weight = true
  return marked
end)

methods.at = native.anchored(function(self, index)
  check_receiver(self, "t.x:at(16)")
  index = check.whole(index, "the element", 0)
  if index > self.count then
    check.fail("element %d is outside a buffer of %d", index, self.count)
  end
  return new_address { buffer = self, offset_bytes = index * elements.bytes(self.type) }
end)

-- The address that a value stands for, if any.
---@param value any
---@return Address?
function buffers.address(value)
  if not buffers.is_buffer(value) then
    return is_address(value) and value or nil
  end
  if value.role ~= "scratch" and not value.index then
    check.fail("an %s must be declared in `tensors`; use scratch(...) in a plan", value.role)
  end
  return new_address { buffer = value, offset_bytes = 0 }
end

-- The address of real memory, and how many bytes follow it.
---@param value any
---@param what string
---@return Address, integer
function buffers.extent(value, what)
  local address = buffers.address(value)
  if not address or not address.buffer then
    check.fail("%s must be a buffer, not %s", what, check.show(value))
  end
  return address, address.buffer.bytes - address.offset_bytes
end

return buffers
