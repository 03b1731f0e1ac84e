-- The ConfigurationSpace of a T1 file, as a script's params, constraints and default.
local check = require "tuner.base.check"
local fields = require "tuner.import.t1_fields"
local literals = require "tuner.import.literals"
local translate = require "tuner.import.python.translate"

local TYPES = { int = "number", uint = "number", float = "number", bool = "boolean", string = "string" }

---@class T1Parameter
---@field name string
---@field values any[]
---@field default any

local space = {}

---@param object T1Object
---@param name string
---@return any[]
local function values_of(object, name)
  local place, declared = "the values of " .. name, object:optional("Type", "string")
  local given = object:required("Values")
  given = type(given) == "table" and given or fields.python(place, translate.value, given, {})
  local values, seen, is_as_declared = {}, {}, true
  for _, value in ipairs(type(given) == "table" and given or { given }) do
    value = TYPES[declared] == "number" and fields.unquoted(value) or value
    if type(value) == "table" then
      check.fail("%s: a value that is itself a list is not supported", place)
    elseif seen[value] then
      fields.note(object.import, "%s has the value %s twice; it counts once", name, literals.value(value))
    else
      seen[value], values[#values + 1] = true, value
    end
    is_as_declared = is_as_declared and TYPES[declared] == type(value)
  end
  if #values == 0 then
    check.fail("%s are an empty list", place)
  elseif declared and not is_as_declared then
    fields.note(object.import, "%s are not all of its Type, %s; they are kept as written", place, declared)
  end
  return values
end

---@param object T1Object
---@return T1Parameter
local function read_parameter(object)
  local name, default = object:required("Name", "string"), object.unread.Default
  local parameter = { name = name, values = values_of(object, name) }
  object:optional("Default")
  if type(default) == "table" then
    default = default[1]
  end
  if type(parameter.values[1]) ~= "string" and type(default) == "string" then
    local truth = ({ ["true"] = true, ["false"] = false })[default:lower()]
    default = truth == nil and fields.unquoted(default) or truth
  end
  for _, value in ipairs(parameter.values) do
    if value == default or #parameter.values == 1 then
      parameter.default = value
    end
  end
  if default and parameter.default ~= default then
    fields.note(object.import, "the Default of %s, %s, is not among its values", name, literals.value(default))
  end
  return parameter
end

-- What each parameter stands for in an expression, where it is written as `spell` says.
---@param import T1Import
---@param spell fun(name: string): string
---@return table<string, Term>
function space.terms(import, spell)
  local terms = {}
  for name, values in next, import.values do
    terms[name] = translate.variable(spell(name), values)
  end
  return terms
end

---@param import T1Import
---@param source string
---@param number integer
---@return string[]
local function constraint_lines(import, source, number)
  local term, scope = fields.python("condition " .. number, translate.expression, source,
                                    space.terms(import, tostring), true)
  local arguments, text = {}, term.text
  for _, parameter in ipairs(import.parameters) do
    if scope.used[parameter.name] and (not literals.is_name(parameter.name) or parameter.name == "python") then
      check.fail("condition %d uses the parameter '%s', a name that a script's condition cannot take; rename it",
                 number, parameter.name)
    end
    arguments[#arguments + 1] = scope.used[parameter.name] and parameter.name or nil
  end
  if scope.may_divide_by_zero then
    text = ("python.holds(function() return %s end)"):format(text)
  end
  return {
    scope.may_divide_by_zero and "    -- Where this divides by zero, it does not hold." or false,
    ("    condition_%d = function(%s)"):format(number, table.concat(arguments, ", ")),
    "      return " .. text,
    "    end,",
  }
end

-- The lines of the script, and the items of its default if the file gives a whole one that its conditions allow.
---@param object T1Object
---@return any[], string[]?
function space.read(object)
  local import, params, constraints, defaults, items = object.import, {}, {}, {}, {}
  for i, entry in ipairs(object:list("TuningParameters")) do
    local parameter = read_parameter(entry)
    if import.values[parameter.name] then
      check.fail("two parameters are named '%s'", parameter.name)
    end
    import.parameters[i], import.values[parameter.name] = parameter, parameter.values
    defaults[parameter.name] = parameter.default
    params[i] = literals.values_field("    ", parameter.name, parameter.values)
    if parameter.default ~= nil then
      items[#items + 1] = literals.key(parameter.name) .. " = " .. literals.value(parameter.default)
    end
  end
  if #params == 0 then
    check.fail("it has no ConfigurationSpace.TuningParameters, so it is not a T1 file; 'tune replay' reads results")
  end
  local is_whole = #items == #params
  for i, condition in ipairs(object:list("Conditions")) do
    local source = condition:required("Expression", "string")
    condition:optional("Parameters") -- the expression itself says which it reads; real files leave some out
    constraints[i] = constraint_lines(import, source, i)
    local ran, holds = pcall(translate.value, source, defaults, true)
    if is_whole and not (ran and holds) then
      is_whole = false
      fields.note(import, "the Default values do not meet condition %d", i)
    end
  end
  return {
    "  params = {", params, "  },",
    #constraints > 0 and { "  constraints = {", constraints, "  }," },
    #items > 0 and literals.list_field("  ", "default", items),
  }, is_whole and items or nil
end

return space
