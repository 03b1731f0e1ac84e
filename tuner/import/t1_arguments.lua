-- The Arguments and ReferenceArguments of a T1 file, as a script's tensors, launch arguments and fixed answers.
local check = require "tuner.base.check"
local elements = require "tuner.script.api.elements"
local fields = require "tuner.import.t1_fields"
local literals = require "tuner.import.literals"
local translate = require "tuner.import.python.translate"

local TYPES = { bool = "u8", int8 = "i8", uint8 = "u8", int16 = "i16", uint16 = "u16", int32 = "i32", uint32 = "u32",
                int64 = "i64", uint64 = "u64", half = "f16", float = "f32", double = "f64", int = "i32", uint = "u32" }

-- What a script's time limit allows.
local MOST_GENERATED = 1 << 23
local METHODS = { "SideBySideComparison", "SideBySideRelativeComparison", "AbsoluteDifference" }
local FIXED_FILLS = { Constant = true, BinaryRaw = true, Generator = true }

---@class T1Arguments each list holds Lua text
---@field tensors string[]
---@field args string[]
---@field constants string[]
---@field shared_bytes integer
---@field roles table<string, string> each tensor's
---@field declared table<string, { type: string, count: integer, line: integer }> each tensor's
---@field is_random boolean? some input is

local arguments = {}

-- An element type and how many of it make one of the argument's own type, such as float4.
---@param object T1Object
---@param name string
---@return string, integer
local function type_of(object, name)
  local written = object:required("Type", "string")
  local base, lanes = written:match("^(%a+)(%d+)$")
  object:optional("TypeSize") -- follows from the type
  if TYPES[written] then
    return TYPES[written], 1
  elseif base == "half" or base == "float" or base == "double" then
    return TYPES[base], math.tointeger(lanes) or 1
  end
  fields.obstruct(object.import, "argument '%s' has the Type '%s', which is not supported", name, written)
  return "u8", 1
end

-- KTT evaluates a Python expression for each index, `i`.
---@param object T1Object
---@param name string
---@param count integer
---@return string?
local function generator_of(object, name, count)
  local import, index = object.import, translate.variable("i", { 0, count })
  local read, term, scope = pcall(fields.python, "the DataSource of " .. name, translate.expression,
                                  object:required("DataSource"), { i = index })
  if not read then
    return fields.obstruct(import, "%s", term)
  end
  local text = term.kind == "number" and term.text or ("python.number(%s)"):format(term.text)
  if not scope.used.i then
    return ("constant(%s)"):format(text)
  end
  import.generated_count = (import.generated_count or 0) + count
  if import.generated_count > MOST_GENERATED then
    return fields.obstruct(import, "'%s' takes Generator fills past the limit of 2^23 elements; use BinaryRaw", name)
  end
  return ("values(function(i) return %s end)"):format(text)
end

-- KTT draws from 0 up to FillValue. Kernel Tuner takes none, and draws normal values.
---@param element_type string
---@param limit number?
---@return string
local function random_of(element_type, limit)
  if not elements.is_float(element_type) then
    return ("integers(0, %d)"):format(limit and math.max(1, math.ceil(limit) - 1) or 100)
  end
  return not limit and "normal(0, 1)" or
    (limit < 0 and "uniform(%s, 0)" or "uniform(0, %s)"):format(literals.value(limit))
end

-- The distribution's Lua text, or nil where the file names none that can be had.
---@param object T1Object
---@param name string
---@param element_type string
---@param count integer
---@return string?
local function fill_of(object, name, element_type, count)
  local fill, value = object:optional("FillType", "string"), object:optional("FillValue", "number")
  if fill == "Constant" or not fill and value then
    return ("constant(%s)"):format(literals.value(value or 0))
  elseif fill == "BinaryRaw" then
    return ("binary(%s)"):format(literals.value(fields.path(object.import, object:required("DataSource", "string"))))
  elseif fill == "Generator" then
    return generator_of(object, name, count)
  elseif fill == "Random" then
    return random_of(element_type, value)
  elseif fill then
    fields.obstruct(object.import, "'%s' has the FillType '%s', which is not supported", name, fill)
  end
end

-- A size may name ProblemSize, and parameters, which stand there for their lists of values.
---@param object T1Object
---@param name string
---@param problem_size any
---@return integer
local function size_of(object, name, problem_size)
  local values = check.strict(object.import.values, "name")
  values.ProblemSize = problem_size
  local size = fields.python("the Size of " .. name, translate.value, object:required("Size"), values)
  return check.whole(type(size) == "number" and size // 1 or size, "the Size of " .. name, 1)
end

---@param object T1Object
---@param name string
---@param element_type string
---@return string
local function scalar_of(object, name, element_type)
  local value = object:optional("FillValue", "number")
  if not value or (object:optional("FillType") or "Constant") ~= "Constant" then
    fields.obstruct(object.import, "the scalar '%s' needs a constant FillValue", name)
  end
  object:optional("AccessType")
  return ("%s(%s)"):format(element_type, literals.value(value or 0))
end

-- An output keeps its fill, since a kernel may add to it or write only part of it.
---@param into T1Arguments
---@param object T1Object
---@param name string
---@param element_type string
---@param count integer
---@param is_constant boolean
local function add_tensor(into, object, name, element_type, count, is_constant)
  local access, is_output = object:optional("AccessType", "string"), (object:optional("Output", "number") or 0) ~= 0
  local fill = fill_of(object, name, element_type, count)
  local role = (is_constant or access == "ReadOnly") and not is_output and "input" or
    access == "WriteOnly" and not fill and "output" or "inout"
  if into.roles[name] then
    check.fail("two arguments are named '%s'", name)
  end
  into.roles[name], into.declared[name] = role, { type = element_type, count = count, line = #into.tensors + 1 }
  into.is_random = into.is_random or role ~= "output" and not (fill or ""):find("^[cbv]")
  -- Random reals are only typical. Integers may be indices, and fixed values may have to agree between arguments.
  local method = (fill or ""):find("^[nu]") and "from" or "promised"
  into.tensors[#into.tensors + 1] = ('      %s = %s("%s", %d)%s,'):format(
    literals.key(name), role, element_type, count, fill and (":%s(%s)"):format(method, fill) or "")
end

---@param into T1Arguments
---@param object T1Object
---@param name string
---@param problem_size any
local function add_argument(into, object, name, problem_size)
  local element_type, lanes = type_of(object, name)
  local memory = check.choice(object:required("MemoryType"), { "Scalar", "Vector", "Local", "Symbol" }, "MemoryType")
  if memory == "Scalar" and lanes > 1 then
    fields.obstruct(object.import, "the scalar '%s' has a vector type, which is not supported", name)
  elseif memory == "Scalar" then
    into.args[#into.args + 1] = scalar_of(object, name, element_type)
  elseif memory == "Local" then
    into.shared_bytes = into.shared_bytes + size_of(object, name, problem_size) * lanes * elements.bytes(element_type)
  else
    local is_constant = memory == "Symbol" or object.unread.MemType == "Constant" and object:optional("MemType") ~= nil
    local count = memory == "Symbol" and not object.unread.Size and 1 or size_of(object, name, problem_size)
    add_tensor(into, object, name, element_type, count * lanes, is_constant)
    local tensor = literals.field("t", name)
    into.args[#into.args + 1] = memory == "Vector" and tensor or nil
    into.constants[#into.constants + 1] = is_constant and literals.key(name) .. " = " .. tensor or nil
  end
end

---@param kernel T1Object
---@param problem_size any
---@return T1Arguments
function arguments.read(kernel, problem_size)
  local into = { tensors = {}, args = {}, constants = {}, shared_bytes = 0, roles = {}, declared = {} }
  for i, object in ipairs(kernel:list("Arguments")) do
    add_argument(into, object, object:optional("Name", "string") or ("argument_" .. i), problem_size)
  end
  for _, role in next, into.roles do
    if role ~= "input" then
      return into
    end
  end
  fields.obstruct(kernel.import, "none of its Arguments is an output")
  into.tensors[#into.tensors + 1] = '      missing_output = output("f32", 1),'
  return into
end

-- AbsoluteDifference bounds the sum of the differences, of which each element gets its share.
---@param given T1Arguments
---@param name string
---@param object T1Object
local function add_threshold(given, name, object)
  local declared, threshold = given.declared[name], object:optional("ValidationThreshold", "number")
  if threshold then
    local method = check.choice(object:optional("ValidationMethod") or METHODS[1], METHODS, "ValidationMethod")
    given.tensors[declared.line] = ("%s:within { %s = %s },"):format(
      given.tensors[declared.line]:sub(1, -2), method == "SideBySideRelativeComparison" and "relative" or "absolute",
      literals.value(method == "AbsoluteDifference" and threshold / declared.count or threshold))
  end
end

-- The items of a reference of fixed answers, if the file has one for each output and its inputs are fixed too.
---@param kernel T1Object
---@param given T1Arguments
---@return string[]?
function arguments.answers(kernel, given)
  local answers, objects, items = {}, {}, {}
  for _, object in ipairs(kernel:list("ReferenceArguments")) do
    local target, fill = object:required("TargetName", "string"), object.unread.FillType
    object:optional("Name")
    local declared = given.declared[target]
    answers[target] = FIXED_FILLS[fill] and declared and fill_of(object, target, "f32", declared.count) or false
    objects[target] = object
  end
  if next(answers) == nil then
    return nil
  end
  for _, name in ipairs(check.sorted_keys(given.roles)) do
    if given.roles[name] ~= "input" and (given.is_random or not answers[name]) then
      fields.note(kernel.import, "ReferenceArguments are not used: they need inputs that are not Random, and " ..
                                 "Constant, Generator or BinaryRaw values for every output")
      return nil
    end
    items[#items + 1] = given.roles[name] ~= "input" and literals.key(name) .. " = " .. answers[name] or nil
  end
  for _, name in ipairs(check.sorted_keys(given.roles)) do
    if given.roles[name] ~= "input" and elements.is_float(given.declared[name].type) then
      add_threshold(given, name, objects[name])
    end
  end
  return items
end

return arguments
