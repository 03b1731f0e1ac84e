-- variant {...}: one configuration of the task's own kernel, trusted as the reference for the others.
local check = require "tuner.base.check"
local families = require "tuner.script.api.families"

---@class Variant
---@field family string?
---@field config table<string, any>

local variants = {}
local new
new, variants.is_variant = check.class("variant")

---@param family string|table<string, any>|nil
---@param config table<string, any>?
---@return Variant
function variants.variant(family, config)
  if type(family) ~= "string" then
    return new { config = check.type(family or {}, "table", "a variant's configuration") }
  end
  return new { family = family, config = check.type(config or {}, "table", "a variant's configuration") }
end

---@param variant Variant
---@param task Task
---@return Family
function variants.family_of(variant, task)
  local named = task.family_named
  local name = variant.family or task.default_family or task.families[1].name
  local family = named[name] or check.unknown(name, named, "family")
  for _, parameter in ipairs(check.names(variant.config, "a variant")) do
    if not family.listed[parameter] then
      check.unknown(parameter, family.listed, "parameter in the reference variant:")
    end
  end
  return family
end

-- Its steps and its macros. A parameter left out takes the family's default, or else its first value.
---@param variant Variant
---@param instance Instance
---@return any, table<string, any>
function variants.plan(variant, instance)
  local family, context = variants.family_of(variant, instance.task), instance.context
  local config = {}
  for _, parameter in ipairs(family.parameters) do
    config[parameter.name] = parameter.values[1]
  end
  for _, given in ipairs { families.starts(family, context)[1], variant.config } do
    for name, value in next, given do
      config[name] = value
    end
  end
  local objection = families.objection(family, config, context, true)
  if objection then
    check.fail("the reference variant cannot run at this shape: %s", objection)
  end
  local macros = families.expand(family, config, context)
  return family.plan(check.strict(macros, "parameter"), context.shape, instance.named, context.device), macros
end

return variants
