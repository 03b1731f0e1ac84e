-- What the C side calls. Each function takes and returns plain data, which crosses as JSON.
local Templates = require "tuner.script.api.regions"
local calls = require "tuner.script.api.calls"
local check = require "tuner.base.check"
local families = require "tuner.script.api.families"
local generated = require "tuner.script.api.generated"
local native = require "native"
local precisions = require "tuner.script.api.precisions"
local problems = require "tuner.script.api.problems"
local sandbox = require "tuner.script.api.sandbox"
local tasks = require "tuner.script.api.tasks"

local host = {}

---@type Task
local task
---@type table<string, Task>
local stage_named
---@type table<string, string>?
local name_of_sizes
---@type table<integer, Instance>
local instances = {}
local opened = 0

-- Constraints by instance, then by number. The C side calls them directly.
---@type table<integer, function[]>
host.tests = {}

---@param described Task
---@return table
local function summarise(described)
  local summary = { name = described.name, description = described.description, general = described.general,
                    default_family = described.default_family, shapes = check.sorted_keys(described.shapes),
                    cannot_run = described.cannot_run, is_template = described.is_template, families = {}, stages = {} }
  for i, family in ipairs(described.families) do
    summary.families[i] = { name = family.name, parameters = family.parameters, is_generated = family.is_generated }
  end
  return summary
end

-- They run in a world of their own, which the script cannot reach.
local function load_templates()
  task.templates = Templates.load(sandbox.globals(nil, true).require, task.fp32_products)
  for name, stage in pairs(task.templates.stages) do
    if stage_named[name] then
      check.fail_at(stage_named[name].tensors, "the family `auto` has a template named '%s'; rename the stage", name)
    end
    stage_named[name] = stage
  end
end

---@param request { path: string }
---@return table
function host.load(request)
  local globals, declared = sandbox.globals()
  task = native.load_main(globals)()
  stage_named, declared.closed = declared.named, true
  if not tasks.is_task(task) then
    check.fail("%s:1: the script must end with `return task { ... }`, but it returns %s", request.path,
               check.show(task))
  end
  for _, family in ipairs(task.families) do
    if family.is_generated and not task.templates then
      load_templates()
    end
  end
  local summary = summarise(task)
  for i, name in ipairs(check.sorted_keys(stage_named)) do
    summary.stages[i] = summarise(stage_named[name])
  end
  return summary
end

-- Loaded only here, so that it is no part of a task script's digest.
---@param request { path: string }
---@return table
function host.manifest(request)
  return require("tuner.script.api.manifests").load(request)
end

-- The sizes that all of the script's shapes agree on.
---@return table<string, integer>
local function common_sizes()
  local common = {}
  for _, shape in next, task.shapes do
    for dimension, size in next, shape do
      common[dimension] = (common[dimension] == nil or common[dimension] == size) and size
    end
  end
  return common
end

-- A named shape, with `changes` applied. The result has a name if the script has one for it.
---@param request { base: string?, changes: table<string, integer>, is_range: boolean? }
---@return { name: string?, sizes: table<string, integer> }
function host.shape(request)
  local given = {}
  if request.base and not task.shapes[request.base] then
    check.unknown(request.base, task.shapes, "shape")
  end
  for _, sizes in ipairs { task.shapes[request.base] or request.is_range and common_sizes() or {}, request.changes } do
    for dimension, size in next, sizes do
      given[dimension] = size or nil
    end
  end
  local sizes = tasks.complete_shape(task, given, "the shape")
  if not name_of_sizes then
    name_of_sizes = {}
    for _, name in ipairs(check.sorted_keys(task.shapes)) do
      local key = native.json(task.shapes[name])
      name_of_sizes[key] = name_of_sizes[key] or name
    end
  end
  return { name = name_of_sizes[native.json(sizes)], sizes = sizes }
end

---@param request { sizes: table<string, integer> }
---@return { precision: string }
function host.own_precision(request)
  return { precision = precisions.of_tensors(problems.instantiate(task, request.sizes, "fp32", {}).tensors) }
end

---@param request { stage: string?, sizes: table<string, integer>, precision: string, device: table, weights: Weights?,
---                 parts: string?, problem: string? }
---@return table
function host.open(request)
  local opening = stage_named[request.stage] or task
  opening = opening.is_template and opening.problems[request.problem] or opening
  local instance = problems.instantiate(opening, request.sizes, request.precision, request.device)
  local tests, described = {}, {}
  for i, family in ipairs(opening.families) do
    described[i] = { constraints = {}, starts = check.blaming(family.plan, families.starts, family, instance.context) }
    for j, rule in ipairs(family.constraints) do
      local test, reads = families.test_of(family, rule, instance.context)
      tests[#tests + 1] = test
      described[i].constraints[j] = { name = rule.name, reads = reads, test = #tests }
    end
  end
  opened = opened + 1
  instances[opened], host.tests[opened] = instance, tests
  local context = instance.context
  return { instance = opened, families = described, is_whole = opening.is_whole,
           preferred = opening.prefers and opening.prefers(context.region, context.device, context.precision) or nil,
           problem = problems.encode(instance, request.weights, request.parts) }
end

---@param request { instance: integer }
---@return table
function host.close(request)
  instances[request.instance], host.tests[request.instance] = nil, nil
  return {}
end

-- The plan of the reference, or of that baseline.
---@param request { instance: integer, baseline: integer? }
---@return { plan: table? }
function host.lower(request)
  local instance = instances[request.instance]
  if request.baseline then
    return { plan = problems.lower_baseline(instance, request.baseline) }
  end
  return { plan = problems.lower_reference(instance) }
end

---@param request { instance: integer }
---@return { partition: table? }
function host.partition(request)
  return { partition = generated.partition(instances[request.instance]) }
end

-- A stored configuration is first checked against the script. Without `stages` the reply is an outline.
---@param request { instance: integer, family: string, config: table, stages: Choice[]?, stored: boolean?,
---                 any_values: boolean? }
---@return table
function host.plan(request)
  local instance, any_values = instances[request.instance], request.any_values or not request.stored
  if task.cannot_run then
    return { rejection = task.cannot_run }
  end
  local expand = not instance.task.is_stage and calls.expander(instance, request.stages, any_values) or nil
  if request.stored then
    return calls.plan_stored(instance, request, any_values, expand)
  end
  return calls.plan(instance, instance.task.family_named[request.family], request.config, expand)
end

-- Writes a script from another file. Few runs do, so the code is loaded only now.
---@param request { from: "t1"|"kernel" }
---@return { text: string, notes: string[] }
function host.draft(request)
  return require("tuner.import." .. request.from)(request)
end

---@param request TraceRequest
---@return table
function host.trace(request)
  return require("tuner.script.tracing.trace")(task, request)
end

return host
