-- A family's parameters, and the functions over them that take their arguments by name.
local check = require "tuner.base.check"
local native = require "native"

local MAX_PARAMETERS, MAX_VALUES = 64, 65535
local CONTEXT_NAMES = { shape = true, device = true, precision = true }

local families = {}

families.fields = { "params", "derived", "constraints", "default", "hints", "in_place", "plan", "work" }

---@class Rule a constraint or a derived value
---@field name string
---@field run function
---@field arguments string[]
---@field reads table<string, boolean>? the parameters it depends on, directly or not

---@class Family
---@field name string
---@field parameters { name: string, values: any[], in_place: boolean? }[]
---@field listed table<string, table<any, any>> each parameter's values, by themselves: 2 finds 2.0
---@field derived table<string, Rule>
---@field constraints Rule[]
---@field default (table|function)?
---@field hints (table|function)?
---@field plan function
---@field work function?
---@field is_generated boolean?

---@param name string
---@param values any
---@return table<any, any>
local function list_values(name, values)
  local what, listed = ("parameter '%s'"):format(name), {}
  if #check.list(values, what) < 1 or #values > MAX_VALUES then
    check.fail("%s must have from 1 to %d values", what, MAX_VALUES)
  end
  for _, value in ipairs(values) do
    if math.type(value) == "integer" then
      check.whole(value, "a value of " .. what)
    elseif type(value) == "string" then
      check.storable(value, "a value of " .. what)
    elseif type(value) ~= "boolean" then
      check.finite(value, "a value of " .. what .. " that is no boolean or string")
    end
    if listed[value] ~= nil then
      check.fail("%s lists %s twice", what, check.show(value))
    end
    listed[value] = value
  end
  return listed
end

---@param given any
---@param what string
---@return Rule[]
local function rules_of(given, what)
  local rules = {}
  for i, name in ipairs(check.names(given or {}, what)) do
    local run = check.type(given[name], "function", ("%s.%s"):format(what, name))
    rules[i] = { name = name, run = run, arguments = native.argument_names(run) }
  end
  return rules
end

---@param family Family
---@param rule Rule
---@param known table<string, boolean>
---@param open table<Rule, boolean>
---@return table<string, boolean>
local function resolve_reads(family, rule, known, open)
  if not rule.reads then
    if open[rule] then
      check.fail_at(rule.run, "derived value '%s' depends on itself", rule.name)
    end
    open[rule] = true
    local reads = {}
    for _, name in ipairs(rule.arguments) do
      if not known[name] then
        check.blaming(rule.run, check.unknown, name, known, ("argument of '%s':"):format(rule.name))
      elseif family.listed[name] then
        reads[name] = true
      elseif family.derived[name] then
        for read in next, resolve_reads(family, family.derived[name], known, open) do
          reads[read] = true
        end
      end
    end
    rule.reads = reads
  end
  return rule.reads
end

---@param name string
---@param fields table
---@param dimensions string[]
---@return Family
function families.declare(name, fields, dimensions)
  check.storable(name, "a family's name")
  local family = {
    name = name, parameters = {}, listed = {}, derived = {}, default = fields.default, hints = fields.hints,
    constraints = rules_of(fields.constraints, "constraints"),
    plan = check.type(fields.plan, "function", ("the plan of family '%s'"):format(name)),
    work = check.optional(fields.work, "function", "work"),
  }
  local known = {}
  local function introduce(new_name)
    if known[new_name] then
      check.fail("family '%s' gives the name '%s' two meanings", name, new_name)
    end
    known[new_name] = true
  end
  for _, dimension in ipairs(dimensions) do
    introduce(check.storable(dimension, "a dimension's name"))
  end
  local in_place = {}
  for _, parameter in ipairs(check.strings(fields.in_place, "in_place")) do
    in_place[parameter] = true
  end
  for i, parameter in ipairs(check.names(fields.params or {}, "params")) do
    introduce(check.storable(parameter, "a parameter's name"))
    local values = fields.params[parameter]
    family.listed[parameter] = list_values(parameter, values)
    family.parameters[i] = { name = parameter, values = table.move(values, 1, #values, 1, {}),
                             in_place = in_place[parameter] }
  end
  for _, parameter in ipairs(fields.in_place or {}) do
    if not family.listed[parameter] then
      check.unknown(parameter, family.listed, "parameter in in_place:")
    end
  end
  if #family.parameters > MAX_PARAMETERS then
    check.fail("family '%s' has more than the limit of %d parameters", name, MAX_PARAMETERS)
  end
  local derived = rules_of(fields.derived, "derived")
  for _, rule in ipairs(derived) do
    introduce(rule.name)
    family.derived[rule.name] = rule
  end
  -- A script's own parameter may be called `precision`; it then hides the class.
  for context_name in next, CONTEXT_NAMES do
    known[context_name] = true
  end
  for _, rules in ipairs { derived, family.constraints } do
    for _, rule in ipairs(rules) do
      resolve_reads(family, rule, known, {})
    end
  end
  return family
end

-- `bound` holds the parameters, and gains derived values as they are needed.
---@param family Family
---@param rule Rule
---@param bound table<string, any>
---@param context table<string, any>
---@return any
local function evaluate(family, rule, bound, context)
  -- A copy of the names is a table of the right size, in which the values then take their places.
  local arguments = { table.unpack(rule.arguments) }
  for i = 1, #arguments do
    local name = arguments[i]
    if bound[name] == nil and family.derived[name] then
      bound[name] = evaluate(family, family.derived[name], bound, context)
    end
    if bound[name] == nil then
      arguments[i] = context[name]
    else
      arguments[i] = bound[name]
    end
  end
  local result = rule.run(table.unpack(arguments, 1, #rule.arguments))
  if family.derived[rule.name] ~= rule and type(result) ~= "boolean" then
    check.fail_at(rule.run, "constraint '%s' must return true or false, not %s", rule.name, check.show(result))
  elseif result == nil then
    check.fail_at(rule.run, "derived value '%s' returns nil", rule.name)
  end
  return result
end

-- JSON does not tell 2 from 2.0, and a script does.
---@param family Family
---@param name string
---@param value any
---@return any
local function as_written(family, name, value)
  local listed = family.listed[name][value]
  if listed ~= nil or type(value) ~= "number" then
    return value and (listed or value)
  end
  for _, other in next, family.listed[name] do
    if math.type(other) == "float" then
      return value + 0.0
    end
  end
  return value
end

-- A constraint as a function of its own parameters' values, and those parameters' positions from 0.
---@param family Family
---@param rule Rule
---@param context table<string, any>
---@return fun(...): boolean
---@return integer[]
function families.test_of(family, rule, context)
  local names, positions = {}, {}
  for i, parameter in ipairs(family.parameters) do
    if rule.reads[parameter.name] then
      names[#names + 1], positions[#positions + 1] = parameter.name, i - 1
    end
  end
  -- Kept between calls, since growing a table costs more than most constraints do.
  local bound, derived = {}, check.sorted_keys(family.derived)
  local function test(...)
    local values = { ... }
    for i = 1, #derived do
      bound[derived[i]] = nil
    end
    for i = 1, #names do
      bound[names[i]] = as_written(family, names[i], values[i])
    end
    return evaluate(family, rule, bound, context)
  end
  return test, positions
end

---@param family Family
---@param config table<string, any>
---@return table<string, any>
local function bind(family, config)
  local bound = {}
  for name in next, family.listed do
    bound[name] = as_written(family, name, config[name])
  end
  return bound
end

-- Why a stored configuration is no longer one of the family's, or nil.
---@param family Family
---@param config table<string, any>
---@param context table<string, any>
---@param any_values boolean whether values that the script does not list are accepted
---@return string?
function families.objection(family, config, context, any_values)
  for _, name in ipairs(check.sorted_keys(config)) do
    if not family.listed[name] then
      return ("the script no longer has the parameter '%s'"):format(name)
    end
  end
  for _, parameter in ipairs(family.parameters) do
    local value = config[parameter.name]
    if value == nil then
      return ("the script has a new parameter '%s'"):format(parameter.name)
    elseif not any_values and family.listed[parameter.name][value] == nil then
      return ("the script does not list %s = %s"):format(parameter.name, check.show(value))
    end
  end
  local bound = bind(family, config)
  for _, rule in ipairs(family.constraints) do
    if not evaluate(family, rule, bound, context) then
      return ("constraint '%s' refuses it"):format(rule.name)
    end
  end
end

-- A configuration with all its derived values.
---@param family Family
---@param config table<string, any>
---@param context table<string, any>
---@return table<string, any>
function families.expand(family, config, context)
  local bound = bind(family, config)
  for _, name in ipairs(check.sorted_keys(family.derived)) do
    if bound[name] == nil then
      bound[name] = evaluate(family, family.derived[name], bound, context)
    end
  end
  return bound
end

-- The family's default, then its hints: partial configurations.
---@param family Family
---@param context table<string, any>
---@return table[]
function families.starts(family, context)
  local function given(field)
    if type(field) == "function" then
      return field(context.shape, context.device, context.precision, context.region) or {}
    end
    return field or {}
  end
  local starts = { given(family.default), table.unpack(check.list(given(family.hints), "hints")) }
  for i, start in ipairs(starts) do
    local what = ("%s of family '%s'"):format(i == 1 and "the default" or "a hint", family.name)
    for _, name in ipairs(check.names(start, what)) do
      if not family.listed[name] then
        check.unknown(name, family.listed, ("parameter in %s:"):format(what))
      elseif i == 1 and family.listed[name][start[name]] == nil then
        check.fail("%s has %s = %s, which is not among its values", what, name, check.show(start[name]))
      end
    end
  end
  return starts
end

return families
