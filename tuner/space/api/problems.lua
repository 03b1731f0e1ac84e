-- A task at one shape and precision: its tensors, and the plans that give the truth and the library baseline.
local buffers = require "tuner.space.api.buffers"
local check = require "tuner.space.api.check"
local input_sets = require "tuner.space.api.input_sets"
local plans = require "tuner.space.api.plans"
local references = require "references.init"
local steps = require "tuner.space.api.steps"

local CLASS_TOLERANCE = { fp32 = 5e-6, tf32 = 2e-3, fp16 = 2e-3 }

local problems = {}

---@class Instance
---@field task Task
---@field context table<string, any> what constraints can name besides parameters
---@field tensors Buffer[] sorted by name
---@field named table<string, Buffer> the script's `t`

---@param declared any
---@return Buffer[]
local function adopt_tensors(declared)
  local tensors, has_output = {}, false
  for i, name in ipairs(check.names(declared, "what `tensors` returns")) do
    if not buffers.is_buffer(declared[name]) or declared[name].role == "scratch" then
      check.fail("tensor '%s' must be made by input, output or inout", name)
    end
    tensors[i] = buffers.adopt(declared[name], name, i - 1)
    has_output = has_output or tensors[i].role ~= "input"
  end
  if not has_output then
    check.fail("a task needs an output or an inout tensor")
  end
  return tensors
end

---@param task Task
---@param shape table<string, integer>
---@param precision string
---@param device table
---@return Instance
function problems.instantiate(task, shape, precision, device)
  ---@type table<string, any>
  local context = { shape = check.strict(shape, "dimension"), device = check.strict(device, "device property"),
                    precision = precision }
  for dimension, size in next, shape do
    context[dimension] = size
  end
  local tensors, named = check.blaming(task.tensors, adopt_tensors, task.tensors(context.shape)), {}
  for _, tensor in ipairs(tensors) do
    named[tensor.name] = tensor
  end
  return { task = task, context = context, tensors = tensors, named = check.strict(named, "tensor") }
end

-- Pairs each output with the value that the script gave it.
---@param instance Instance
---@param values any
---@return { tensor: Buffer, value: any }[]
local function outputs_of(instance, values)
  local outputs, names = {}, {}
  for _, tensor in ipairs(instance.tensors) do
    if tensor.role ~= "input" then
      names[#names + 1] = tensor.name
    end
  end
  check.fields(values, names, "reference")
  for i, name in ipairs(names) do
    local tensor, value = instance.named[name], values[name]
    if not references.is_value(value) and not buffers.is_buffer(value) then
      check.fail("output '%s' needs a value built from ref operators, not %s", name, check.show(value))
    end
    outputs[i] = { tensor = tensor, value = value }
  end
  return outputs
end

---@param returned any
---@return boolean
local function is_plan(returned)
  return steps.is_step(returned) or type(returned) == "table" and rawget(returned, 1) ~= nil
end

-- A plain kernel writes the expected values in the outputs' own types, starting from each inout tensor's input.
---@param instance Instance
---@param returned any
---@return table
local function kernel_reference(instance, returned)
  local plan = plans.encode(returned, { is_reference = true })
  if plan.rejection then
    check.fail("the reference declines this shape: %s", plan.rejection)
  end
  for _, tensor in ipairs(instance.tensors) do
    if tensor.role == "inout" then
      table.insert(plan.steps, 1, { step = "copy", bytes = tensor.bytes,
                                    from = { buffer = "tensor", index = tensor.index, offset_bytes = 0 },
                                    to = { buffer = "expected", index = tensor.index, offset_bytes = 0 } })
    end
  end
  return plan
end

---@param instance Instance
---@param problem table
---@param returned any
local function add_reference(instance, problem, returned)
  if is_plan(returned) then
    problem.reference = kernel_reference(instance, returned)
    return
  end
  local outputs = outputs_of(instance, returned)
  problem.reference = plans.encode(references.reference_steps(outputs, instance.context.device), {})
  problem.reference_identity = references.identity(outputs)
  for _, output in ipairs(outputs) do
    problem.tensors[output.tensor.index + 1].expected_type = "f64"
  end
end

---@param instance Instance
---@param problem table
---@param returned any
local function add_baselines(instance, problem, returned)
  local context = instance.context
  local offered = is_plan(returned) and { { label = "the script's baseline", steps = returned } } or
    references.baselines(outputs_of(instance, returned), context.precision, context.device)
  for _, baseline in ipairs(offered) do
    local plan = plans.encode(baseline.steps, {})
    plan.label = baseline.label
    problem.baselines[#problem.baselines + 1] = not plan.rejection and plan or nil
  end
end

---@param instance Instance
---@return table
function problems.encode(instance)
  local task, context = instance.task, instance.context
  local problem = { tolerance = task.tolerance or CLASS_TOLERANCE[context.precision], tensors = {}, baselines = {},
                    sets = input_sets.encode(task, instance.tensors, context) }
  for i, tensor in ipairs(instance.tensors) do
    problem.tensors[i] = { name = tensor.name, role = tensor.role, type = tensor.type, expected_type = tensor.type,
                           shape = tensor.shape }
  end
  local truth = task.reference and task.reference(instance.named, context.shape)
  if task.reference then
    check.blaming(task.reference, add_reference, instance, problem, truth)
  end
  if task.baseline then
    check.blaming(task.baseline, add_baselines, instance, problem, task.baseline(instance.named, context.shape))
  elseif task.baseline == nil and problem.reference_identity then
    check.blaming(task.reference, add_baselines, instance, problem, truth)
  end
  return problem
end

return problems
