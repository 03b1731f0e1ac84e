-- Checks a script's declarations of its task and its stages, and resolves the shapes that users ask for.
local check = require "tuner.base.check"
local families = require "tuner.script.api.families"
local generated = require "tuner.script.api.generated"
local variants = require "tuner.script.api.variants"

local SHARED_FIELDS = { "name", "description", "tensors", "reference", "input_sets", "magnitudes", "tolerance",
                        "families", "default_family", table.unpack(families.fields) }
local TASK_FIELDS = { "shapes", "shape_defaults", "baseline", "general", "cannot_run", "fp32_products",
                      table.unpack(SHARED_FIELDS) }
local STAGE_FIELDS = { "dimensions", table.unpack(SHARED_FIELDS) }

-- The bound on one element is ten times the tolerance, so from here on an output of zeros would pass it.
local USELESS_TOLERANCE = 0.1

---@class Task a stage is one too
---@field is_stage boolean?
---@field is_template boolean? a stage whose problems are regions, and whose families can name `region`
---@field problems table<string, Task>? of a template: by name, itself with one region's tensors and reference
---@field region (fun(t: table<string, Buffer>, precision: string): Region)? of such a problem
---@field is_whole boolean? of such a problem: it is its task's only region
---@field templates Templates? of a task that has the family `auto`
---@field fp32_products boolean? of such a task, and of the templates that it binds: they take fp32 for tf32
---@field name string
---@field description string?
---@field dimensions string[]
---@field shapes table<string, table<string, integer>>
---@field shape_defaults table<string, integer>
---@field tensors function
---@field reference (function|Variant)?
---@field cannot_run string?
---@field baseline (function|false)?
---@field input_sets function?
---@field magnitudes (number[]|false)?
---@field tolerance number?
---@field families Family[]
---@field family_named table<string, Family>
---@field default_family string?
---@field prefers (fun(region: Region, device: table, precision: string): string?)? a template's, for one region
---@field general { family: string, config: table<string, any> }?

local tasks = {}
local new
new, tasks.is_task = check.class("task")

---@param task Task
---@param given table<string, any>
---@param what string
---@return table<string, integer>
function tasks.complete_shape(task, given, what)
  local shape = {}
  for _, dimension in ipairs(task.dimensions) do
    shape[dimension] = given[dimension] or task.shape_defaults[dimension] or false
  end
  for _, dimension in ipairs(check.names(given, what)) do
    if shape[dimension] == nil then
      check.unknown(dimension, task.dimensions, ("dimension in %s:"):format(what))
    end
  end
  for _, dimension in ipairs(task.dimensions) do
    if not shape[dimension] then
      check.fail("%s lacks the dimension '%s'; it needs %s", what, dimension, table.concat(task.dimensions, ", "))
    end
    shape[dimension] = check.whole(shape[dimension], ("'%s' in %s"):format(dimension, what), 0)
  end
  return shape
end

---@param task Task
---@param fields table
local function declare_shapes(task, fields)
  local names, seen = check.names(fields.shapes, "shapes"), {}
  if #names == 0 then
    check.fail("a task needs at least one shape")
  end
  task.shape_defaults = check.optional(fields.shape_defaults, "table", "shape_defaults") or {}
  for _, shape in ipairs { task.shape_defaults, fields.shapes[names[1]] } do
    for _, dimension in ipairs(check.names(shape, "a shape")) do
      seen[dimension] = true
    end
  end
  task.dimensions, task.shapes = check.sorted_keys(seen), {}
  for _, name in ipairs(names) do
    local what = ("shape '%s'"):format(name)
    task.shapes[name] = tasks.complete_shape(task, check.type(fields.shapes[name], "table", what), what)
  end
end

---@param task Task
---@param fields table
local function declare_families(task, fields)
  local is_generated = true
  for _, field in ipairs(families.fields) do
    is_generated = is_generated and (field == "work" or fields[field] == nil)
  end
  local given = fields.families or is_generated and { auto = generated.auto } or { main = fields }
  task.families, task.family_named = {}, {}
  for i, name in ipairs(check.names(given, "families")) do
    local family = given[name] == generated.auto and generated.family(task) or given[name]
    if fields.families then
      check.fields(family, families.fields, ("family '%s'"):format(name))
    end
    task.families[i] = families.declare(name, family, task.is_template and { "region", table.unpack(task.dimensions) }
                                          or task.dimensions)
    task.families[i].is_generated = family ~= given[name]
    task.families[i].work = task.families[i].work or check.optional(fields.work, "function", "work")
    task.family_named[name] = task.families[i]
  end
  for _, field in ipairs(families.fields) do
    if fields.families and field ~= "work" and fields[field] ~= nil then
      check.fail("a task with `families` keeps `%s` inside each family", field)
    end
  end
  if #task.families == 0 then
    check.fail("a task needs at least one family")
  end
  if fields.default_family ~= nil and not given[fields.default_family] then
    check.unknown(fields.default_family, given, "family")
  end
  if variants.is_variant(task.reference) then
    variants.family_of(task.reference, task)
  end
end

-- The one configuration that an export runs at shapes that were not tuned, with every parameter filled in.
---@param task Task
---@param given table
---@return { family: string, config: table<string, any> }
local function declare_general(task, given)
  check.fields(given, { "family", "config" }, "general")
  local named, config = task.family_named, {}
  local name = given.family or task.default_family or task.families[1].name
  local family = named[name] or check.unknown(name, named, "family in general:")
  if family.is_generated then
    check.fail("the family '%s' is generated for one shape, so it cannot be the general variant", name)
  end
  local values = check.type(given.config or family.default or {}, "table", "the config of general (or the default)")
  for _, parameter in ipairs(family.parameters) do
    config[parameter.name] = parameter.values[1]
  end
  for _, parameter in ipairs(check.names(values, "the config of general")) do
    if not family.listed[parameter] then
      check.unknown(parameter, family.listed, "parameter in general:")
    elseif family.listed[parameter][values[parameter]] == nil then
      check.fail("general has %s = %s, which is not among its values", parameter, check.show(values[parameter]))
    end
    config[parameter] = values[parameter]
  end
  return { family = name, config = config }
end

---@param fields table
local function check_validation(fields)
  local tolerance, magnitudes = fields.tolerance, fields.magnitudes
  if tolerance ~= nil and (check.finite(tolerance, "tolerance") < 0 or tolerance >= USELESS_TOLERANCE) then
    check.fail("tolerance must be from 0 to below %g: at %g, an output of zeros could pass", USELESS_TOLERANCE,
               tolerance)
  end
  if magnitudes and (#check.list(magnitudes, "magnitudes") ~= 2 or check.finite(magnitudes[1], "a magnitude") <= 0 or
    check.finite(magnitudes[2], "a magnitude") < magnitudes[1]) then
    check.fail("magnitudes must be { low, high } with 0 < low <= high, or false")
  end
end

---@param fields table
---@param what "task"|"stage"
---@return Task
local function declare(fields, what)
  check.fields(fields, what == "task" and TASK_FIELDS or STAGE_FIELDS, what)
  if #check.type(fields.name, "string", ("the %s's name"):format(what)) < 1 or #fields.name > 100 then
    check.fail("the %s's name must have from 1 to 100 characters", what)
  end
  check_validation(fields)
  return {
    name = fields.name,
    description = check.optional(fields.description, "string", "description"),
    tensors = check.type(fields.tensors, "function", "tensors"),
    reference = variants.is_variant(fields.reference) and fields.reference or
      check.optional(fields.reference, "function", "reference"),
    cannot_run = check.optional(fields.cannot_run or nil, "string", "cannot_run"),
    baseline = fields.baseline and check.type(fields.baseline, "function", "baseline"),
    input_sets = check.optional(fields.input_sets, "function", "input_sets"),
    magnitudes = fields.magnitudes,
    tolerance = fields.tolerance,
    fp32_products = check.optional(fields.fp32_products, "boolean", "fp32_products"),
    default_family = fields.default_family,
  }
end

---@param task Task
---@param precision string the class that is tuned
---@return string the class that holds for this task or stage
function tasks.class_of(task, precision)
  return task.is_template and task.fp32_products and precision == "tf32" and "fp32" or precision
end

---@param fields table
---@return Task
function tasks.task(fields)
  local task = declare(fields, "task")
  declare_shapes(task, fields)
  declare_families(task, fields)
  task.general = fields.general and declare_general(task, fields.general)
  return new(task)
end

---@param fields table
---@return Task
function tasks.stage(fields)
  local stage = declare(fields, "stage")
  if stage.name == "main" or not stage.name:find("^[%w_-]+$") then
    check.fail("a stage's name has only letters, digits, '_' and '-', and is not 'main'; '%s' will not do", stage.name)
  elseif not stage.reference then
    check.fail("stage '%s' needs a reference", stage.name)
  end
  stage.is_stage, stage.shapes, stage.shape_defaults = true, {}, {}
  stage.dimensions = { table.unpack(check.strings(fields.dimensions, "dimensions")) }
  table.sort(stage.dimensions)
  declare_families(stage, fields)
  return stage
end

---@param fields table as a stage's, without tensors and reference: those are each region's own
---@return Task
function tasks.template(fields)
  local stage = { name = fields.name, default_family = fields.default_family, is_stage = true, is_template = true,
                  shapes = {}, dimensions = { table.unpack(check.strings(fields.dimensions, "dimensions")) } }
  table.sort(stage.dimensions)
  declare_families(stage, fields)
  return stage
end

return tasks
