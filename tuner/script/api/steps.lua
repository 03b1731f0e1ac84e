-- The steps that a plan is made of. Each is checked as the script makes it.
local buffers = require "tuner.script.api.buffers"
local check = require "tuner.base.check"
local compile_options = require "tuner.script.api.compile_options"
local elements = require "tuner.script.api.elements"
local native = require "native"
local tensor_maps = require "tuner.script.api.tensor_maps"

local LAUNCH_FIELDS = { "source", "code", "kernel", "grid", "block", "cluster", "shared_bytes", "args", "defines",
                        "options", "include_dirs", "constants", "dependent", "cooperative", "problem_size", "grid_div",
                        "link", "compile_commands", "prefers_shared" }

---@class Step
---@field step "launch"|"fill"|"copy"|"library"|"call"|"once"|"reject"
---@field [string] any the fields of that kind of step

local steps = {}
local new
new, steps.is_step = check.class("step")

---@param value any
---@param what string
---@return integer[]
local function extent(value, what)
  local given = type(value) == "table" and check.list(value, what) or { value }
  if #given < 1 or #given > 3 then
    check.fail("%s must be a number or a list of one to three numbers", what)
  end
  local sizes = { 1, 1, 1 }
  for i, size in ipairs(given) do
    sizes[i] = check.whole(size, what, 1)
  end
  return sizes
end

---@param fields table
---@return integer[]
local function grid_of(fields)
  if fields.problem_size == nil and fields.grid_div == nil then
    return extent(fields.grid, "grid")
  elseif fields.grid ~= nil then
    check.fail("a launch takes either `grid`, or `problem_size` and `grid_div`")
  end
  local grid = extent(fields.problem_size, "problem_size")
  for i, divisor in ipairs(extent(fields.grid_div or fields.block, fields.grid_div and "grid_div" or "block")) do
    grid[i] = (grid[i] + divisor - 1) // divisor
  end
  return grid
end

-- Addresses that a kernel is meant to read as another type.
local reinterpreted = setmetatable({}, { __mode = "k" })

---@param value any
---@return Address
function steps.reinterpret(value)
  local given = buffers.extent(value, "what is reinterpreted")
  local address = buffers.address(given.buffer)
  address.offset_bytes, reinterpreted[address] = given.offset_bytes, true
  return address
end

-- The type that a kernel must read an address as, if any. Scratch memory is the plan's to use as it likes.
---@param address Address
---@return string?
function steps.element_of(address)
  local buffer = address.buffer
  return buffer and buffer.role ~= "scratch" and not reinterpreted[address] and buffer.type or nil
end

-- Far above what 32 KB of parameters can hold; it stops a list that contains itself.
local MAX_NESTING = 32

---@class Pointers
---@field addresses Address[]

local new_pointers
new_pointers, steps.is_pointers = check.class("list of pointers")

---@param list any
---@return Pointers
function steps.pointers(list)
  local addresses = {}
  for i, value in ipairs(check.list(list, "pointers")) do
    addresses[i] = buffers.address(value) or
      check.fail("element %d of pointers must be a buffer or an address, not %s", i, check.show(value))
  end
  return new_pointers { addresses = addresses[1] and addresses or check.fail("pointers needs at least one buffer") }
end

-- A list stands for a struct: its head, then the members of it and of all the lists in it.
---@param value any
---@param what string
---@param into table[]
---@param depth integer
local function add_argument(value, what, into, depth)
  if type(value) == "table" and getmetatable(value) == nil and depth < MAX_NESTING then
    local head, first = { members = 0 }, #into + 1
    into[first] = depth == 0 and head or nil
    for _, member in ipairs(check.list(value, "the struct of " .. what)) do
      add_argument(member, what, into, depth + 1)
    end
    head.members = #into - first
    return
  end
  into[#into + 1] = elements.implied(value) or buffers.address(value) or
    (steps.is_pointers(value) or tensor_maps.is_tensor_map(value)) and value or
    check.fail(depth > 0 and "a member of %s must be a buffer, a number, a tensor map or a list, not %s" or
               "%s must be a buffer, a number, a tensor map or a list of members, not %s", what, check.show(value))
end

---@param list any
---@param what string
---@return table[]
local function arguments_of(list, what)
  local arguments = {}
  for i, value in ipairs(check.list(list, what)) do
    add_argument(value, "argument " .. i, arguments, 0)
  end
  return arguments
end

-- "NAME=VALUE", or nil for a value that no macro can stand for.
---@param name string
---@param value any
---@return string?
function steps.define(name, value)
  if type(value) == "boolean" then
    value = value and 1 or 0
  elseif math.type(value) == "float" then
    value = native.number_text(check.finite(value, "macro " .. name))
    value = value:find("[.e]") and value or value .. ".0"
  elseif type(value) == "string" then
    if value:find("[\r\n%z]") or value:find("\\$") then
      check.fail("the value of macro %s must stay on one line", name)
    end
  elseif type(value) == "userdata" then -- a size being traced for an export
    value = value:pinned() or check.fail("macro %s depends on the shape", name)
  elseif type(value) ~= "number" then
    return nil
  end
  return name .. "=" .. value
end

---@param given any
---@return string[]
local function defines_of(given)
  local defines = {}
  for i, name in ipairs(check.names(given, "defines")) do
    if not name:find("^[%a_][%w_]*$") then
      check.fail("'%s' cannot be the name of a macro", name)
    end
    defines[i] = steps.define(name, given[name]) or
      check.fail("macro %s must be a number, a boolean or a string, not %s", name, check.show(given[name]))
  end
  return defines
end

-- A source with what it includes when these macros are defined too.
---@param request SourceRequest
---@param defines string[]
---@return { name: string, digest: string, has_macro_include: boolean }
function steps.source(request, defines)
  local all = table.move(defines, 1, #defines, #request.macros + 1, { table.unpack(request.macros) })
  return native.source(request.file, request.code, request.folders, request.pre_includes, request.links, all,
                       request.is_shipped)
end

---@param given any
---@return table[]
local function constants_of(given)
  local constants = {}
  for i, symbol in ipairs(check.names(given or {}, "constants")) do
    local address, bytes = buffers.extent(given[symbol], ("constant '%s'"):format(symbol))
    constants[i] = { symbol = symbol, from = address, bytes = bytes }
  end
  return constants
end

---@param fields table
---@param is_shipped boolean? whether its sources are looked for among the shipped kernels alone
---@param twin Step? an earlier launch of the same source, which then is not read again
---@return Step
function steps.launch(fields, is_shipped, twin)
  check.fields(fields, LAUNCH_FIELDS, "launch")
  local options, request = compile_options.read(fields)
  local file = request.file
  request.is_shipped = is_shipped == true
  -- Generated code is all the device's, but NVRTC takes some of its generic lambdas for the host's unless told.
  options[#options + 1] = is_shipped and request.code and "--device-as-default-execution-space" or nil
  local kernel = check.type(fields.kernel or file and file:match("([^/]-)%.?[^./]*$"), "string", "kernel")
  return new {
    step = "launch",
    place = native.place(),
    request = request,
    source = twin and twin.source or steps.source(request, {}),
    kernel = kernel == "" and file or kernel,
    grid = grid_of(fields),
    block = extent(fields.block, "block"),
    cluster = extent(fields.cluster or 1, "cluster"),
    shared_bytes = check.whole(fields.shared_bytes or 0, "shared_bytes", 0),
    arguments = arguments_of(fields.args or {}, "args"),
    defines = fields.defines and defines_of(fields.defines),
    options = options,
    constants = constants_of(fields.constants),
    dependent = check.optional(fields.dependent, "boolean", "dependent"),
    cooperative = check.optional(fields.cooperative, "boolean", "cooperative"),
    prefers_shared = check.optional(fields.prefers_shared, "boolean", "prefers_shared") or nil,
  }
end

---@param file string
---@return boolean
function steps.has_source(file)
  return native.has_source(check.type(file, "string", "the file"))
end

---@param fields table
---@return Step
function steps.fill(fields)
  check.fields(fields, { "buffer", "value", "count" }, "fill")
  local to, room_bytes = buffers.extent(fields.buffer, "a fill's buffer")
  local element_bytes = elements.bytes(to.buffer.type)
  local bytes = fields.count and check.whole(fields.count, "count", 1) * element_bytes or room_bytes
  if bytes > room_bytes then
    check.fail("a fill of %d bytes does not fit the %d that the buffer has left", bytes, room_bytes)
  end
  return new { step = "fill", to = to, bytes = bytes, value = elements.scalar(to.buffer.type, fields.value or 0) }
end

---@param fields table
---@return Step
function steps.copy(fields)
  check.fields(fields, { "from", "to", "bytes" }, "copy")
  local from, from_bytes = buffers.extent(fields.from, "a copy's `from`")
  local to, to_bytes = buffers.extent(fields.to, "a copy's `to`")
  local bytes = check.whole(fields.bytes or from_bytes, "bytes", 1)
  if bytes > math.min(from_bytes, to_bytes) then
    check.fail("a copy of %d bytes does not fit buffers of %d and %d", bytes, from_bytes, to_bytes)
  end
  return new { step = "copy", from = from, to = to, bytes = bytes }
end

-- A cuBLAS or cuDNN call. Scripts reach it only through the `ref` operators.
---@param fields { operation: string, attributes: table, buffers: table[] }
---@return Step
function steps.library(fields)
  return new { step = "library", operation = fields.operation, attributes = native.json(fields.attributes),
               arguments = arguments_of(fields.buffers, "buffers") }
end

-- A call of a stage. Scripts reach it through what stage {...} returns.
---@param fields { stage: Task, label: string, sizes: table<string, integer>, addresses: table<string, Address>,
---                problem: string? } a region brings its own name
---@return Step
function steps.call(fields)
  return new { step = "call", stage = fields.stage, label = fields.label, sizes = fields.sizes,
               addresses = fields.addresses, problem = fields.problem }
end

-- Steps that make something of the weights alone, and so need not run again until those change.
---@param list Step|Step[]
---@return Step
function steps.once(list)
  return new { step = "once", steps = list }
end

---@param reason string
---@return Step
function steps.reject(reason)
  return new { step = "reject", reason = check.type(reason, "string", "the reason") }
end

return steps
