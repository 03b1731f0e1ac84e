-- Calls of stages in a task's plan: checks what they bind, and plans the variant that was chosen for each.
local check = require "tuner.base.check"
local families = require "tuner.script.api.families"
local generated = require "tuner.script.api.generated"
local native = require "native"
local plans = require "tuner.script.api.plans"
local problems = require "tuner.script.api.problems"

local ALIGNMENT_BYTES = 16

local calls = {}

---@class Choice
---@field family string
---@field config table<string, any>
---@field problems string[] those that it is made for

-- What calls with one stage and one shape are known by.
---@param call Step
---@return string
local function problem_name(call)
  if call.problem then
    return call.problem
  end
  local sizes = {}
  for i, dimension in ipairs(call.stage.dimensions) do
    sizes[i] = ("%s=%d"):format(dimension, call.sizes[dimension])
  end
  return ("%s(%s)"):format(call.stage.name, table.concat(sizes, ","))
end

---@param call Step
---@param tensor Buffer
---@return Address
local function bind(call, tensor)
  local address, what = call.addresses[tensor.name], ("'%s' in the call '%s'"):format(tensor.name, call.label)
  local buffer = (address or check.fail("%s is missing", what)).buffer
  if buffer.type ~= tensor.type and not call.stage.is_template then
    check.fail("%s must be %s, not %s", what, tensor.type, buffer.type)
  elseif buffer.bytes - address.offset_bytes < tensor.bytes then
    check.fail("%s takes %d bytes, but its buffer has %d left", what, tensor.bytes, buffer.bytes - address.offset_bytes)
  elseif address.offset_bytes % ALIGNMENT_BYTES ~= 0 then
    check.fail("%s starts at byte %d, which is no multiple of %d", what, address.offset_bytes, ALIGNMENT_BYTES)
  elseif buffer.role == "input" and tensor.role ~= "input" then
    check.fail("%s is written, but the task's '%s' is read-only", what, buffer.name)
  end
  return address
end

-- In the order of the stage's tensors.
---@param call Step
---@param stage Instance
---@return Address[]
local function bind_all(call, stage)
  local addresses = {}
  for _, name in ipairs(check.sorted_keys(call.addresses)) do
    if not rawget(stage.named, name) then
      check.unknown(name, stage.named, ("tensor in the call '%s':"):format(call.label))
    end
  end
  for i, tensor in ipairs(stage.tensors) do
    addresses[i] = bind(call, tensor)
  end
  return addresses
end

-- The plan of a configuration. Without `expand` it may call no stage.
---@param instance Instance
---@param family Family
---@param config table<string, any>
---@param expand (fun(call: Step): Expansion)?
---@return table
function calls.plan(instance, family, config, expand)
  -- Generating a region's code takes milliseconds, and assemblies ask for the same few variants again and again.
  local context, key = instance.context, instance.region and native.json { family.name, config }
  if instance.planned[key] then
    return instance.planned[key]
  end
  local macros = families.expand(family, config, context)
  local p = check.strict(macros, "parameter")
  local returned = family.plan(p, context.shape, instance.region or instance.named, context.device)
  local plan = check.blaming(family.plan, plans.encode, returned,
                             { macros = macros, expand = expand, has_places = true })
  if family.work and not plan.rejection then
    plan.work = check.blaming(family.work, plans.encode_work, family.work(p, context.shape, instance.region))
  elseif family.is_generated and plan.work then
    plan.work.bytes = generated.least_traffic(instance)
  end
  if key then
    instance.planned[key] = plan
  end
  return plan
end

-- As calls.plan, for a configuration that the script may no longer allow.
---@param instance Instance
---@param stored { family: string, config: table<string, any> }
---@param any_values boolean
---@param expand (fun(call: Step): Expansion)?
---@return table
function calls.plan_stored(instance, stored, any_values, expand)
  local family = instance.task.family_named[stored.family]
  if not family then
    return { rejection = ("the script no longer has the family '%s'"):format(stored.family) }
  end
  local objection = families.objection(family, stored.config, instance.context, any_values)
  return objection and { rejection = objection } or calls.plan(instance, family, stored.config, expand)
end

-- Choices may come from a file.
---@param choices any
---@return table<string, Choice>
local function by_problem(choices)
  local chosen = {}
  for _, choice in ipairs(check.list(choices, "the stored stages")) do
    check.type(check.type(choice, "table", "a stored stage").family, "string", "a stored stage's family")
    check.names(choice.config, "a stored stage's config")
    for _, name in ipairs(check.strings(choice.problems, "a stored stage's problems")) do
      chosen[name] = choice
    end
  end
  return chosen
end

-- The fault may be the stage's or the caller's sizes', so an error names both.
---@param call Step
---@param context table
---@return Instance
local function instantiate(call, context)
  local opened, stage = pcall(check.blaming, call.stage.tensors, problems.instantiate, call.stage, call.sizes,
                              context.precision, context.device)
  if opened then
    return stage
  end
  local names_line = type(stage) == "string" and stage:find("^[^\n]-:%d+: ")
  error(names_line and ("%s (in the call '%s' of %s)"):format(stage, call.label, problem_name(call)) or stage, 0)
end

-- Without `choices` calls expand to no steps, which leaves the plan's outline.
---@param instance Instance
---@param choices Choice[]?
---@param any_values boolean
---@return fun(call: Step): Expansion
function calls.expander(instance, choices, any_values)
  local chosen, planned = choices and by_problem(choices), {}
  return function(call)
    local name = problem_name(call)
    local stage = instance.stages[name] or instantiate(call, instance.context)
    instance.stages[name] = stage
    if chosen and not planned[name] then
      planned[name] = chosen[name] and calls.plan_stored(stage, chosen[name], any_values) or
        { rejection = "no variant was chosen for it" }
    end
    return { problem = name, addresses = bind_all(call, stage), plan = planned[name] }
  end
end

return calls
