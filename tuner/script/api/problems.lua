-- A task at one shape and precision: its tensors, and the plans that give the truth and the library baseline.
local buffers = require "tuner.script.api.buffers"
local check = require "tuner.base.check"
local distributions = require "tuner.script.api.distributions"
local generated = require "tuner.script.api.generated"
local graph = require "tuner.graph.graph"
local input_sets = require "tuner.script.api.input_sets"
local plans = require "tuner.script.api.plans"
local precisions = require "tuner.script.api.precisions"
local references = require "references.init"
local steps = require "tuner.script.api.steps"
local tasks = require "tuner.script.api.tasks"
local tensor_files = require "tuner.script.api.tensor_files"
local traits = require "tuner.graph.traits"
local types = require "tuner.graph.types"
local variants = require "tuner.script.api.variants"

local problems = {}

---@class Instance
---@field task Task
---@field context table<string, any> what constraints can name besides parameters
---@field tensors Buffer[] sorted by name
---@field named table<string, Buffer> the script's `t`
---@field stages table<string, Instance> those that its plans have called, by problem
---@field planned table<string, table> of a region: its variants so far
---@field outputs Output[]? of a reference that is made of operators
---@field baseline_outputs Output[]? likewise
---@field baselines (fun(): table)[]?
---@field region Region? of a template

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
  precision = tasks.class_of(task, precision)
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
  local region = task.is_template and task.region(named, precision) or nil
  context.region = region or context.region
  return { task = task, context = context, tensors = tensors, named = check.strict(named, "tensor"), stages = {},
           planned = {}, region = region }
end

---@param returned any
---@return boolean
local function is_plan(returned)
  return steps.is_step(returned) or type(returned) == "table" and rawget(returned, 1) ~= nil
end

-- A plain kernel writes the expected values in the outputs' own types, starting from each inout tensor's input.
---@param instance Instance
---@param returned any
---@param macros table<string, any>?
---@return table
local function kernel_reference(instance, returned, macros)
  local plan = plans.encode(returned, { is_reference = true, macros = macros })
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

-- Answers that were worked out elsewhere are right for one set of inputs, which must therefore be fixed.
---@param instance Instance
---@param problem table
---@param given table<string, any>
local function add_answers(instance, problem, given)
  if instance.task.is_stage then
    check.fail("a stage's reference cannot be fixed answers: it must follow the inputs that the network gives it")
  end
  local outputs = {}
  problem.reference, problem.answers = { steps = {} }, {}
  for i, tensor in ipairs(instance.tensors) do
    local answer = tensor.role == "input" and distributions.constant(0) or given[tensor.name]
    local drawn = problem.sets[1].inputs[i].kind
    if not distributions.is_distribution(answer) or distributions.is_random(answer) then
      check.fail("output '%s' needs fixed values like the others, such as npy(FILE), not %s", tensor.name,
                 check.show(answer))
    elseif tensor.role ~= "output" and drawn ~= "file" and drawn ~= "constant" then
      check.fail("the reference's answers are fixed, so the input '%s' must be too: give it :from(npy(FILE))",
                 tensor.name)
    end
    problem.answers[i] = distributions.encode(answer, tensor, {})
    if tensor.role ~= "input" then
      outputs[#outputs + 1] = tensor.name
      problem.tensors[i].expected_type = problem.answers[i].file and problem.answers[i].file.stored or "f64"
    end
  end
  check.fields(given, outputs, "reference")
  if #problem.sets > 1 then
    check.fail("the reference's answers are fixed, so they cannot be right for the input set '%s' too",
               problem.sets[2].name)
  end
end

-- Generated kernels clamp an index, but a hand-written one would rightly fault.
---@param tensor Buffer
---@param size integer of the dimension that it indexes
---@param sets table[] encoded
local function check_index(tensor, size, sets)
  for _, set in ipairs(sets) do
    local drawn = set.inputs[tensor.index + 1]
    if drawn.kind == "integers" and (drawn.a < -size or drawn.b >= size) then
      check.fail("'%s' is an index into %d elements, but is drawn from %d to %d; give it :from(integers(0, %d))",
                 tensor.name, size, drawn.a, drawn.b, size - 1)
    end
  end
end

---@param instance Instance
---@param problem table
---@param returned any
local function add_reference(instance, problem, returned)
  if is_plan(returned) then
    problem.reference = kernel_reference(instance, returned)
    return
  end
  for _, value in next, check.type(returned, "table", "what `reference` returns") do
    if distributions.is_distribution(value) then
      return add_answers(instance, problem, returned)
    end
  end
  local outputs = generated.outputs(instance.named, returned)
  local found = traits.of(outputs)
  for _, output in ipairs(outputs) do
    -- An answer that is an integer may be missed where the plain evaluation wavers, as at a near-tie.
    local tensor = output.tensor
    tensor.expected.type = found.jumps[tensor] and types.is_integer(tensor.type) and "i64" or "f64"
    problem.tensors[tensor.index + 1].expected_type = tensor.expected.type
  end
  instance.outputs, problem.reference, problem.reference_identity = outputs, { steps = {} }, graph.identity(outputs)
  problem.longest_sum, problem.has_products = found.longest_sum, found.has_products
  for i, tensor in ipairs(instance.tensors) do
    if found.indices[tensor] and not instance.region then
      check_index(tensor, found.indices[tensor], problem.sets)
    end
    -- The answer could not follow a change in an input that the reference does not read.
    problem.tensors[i].promised = tensor.is_promised or not found.read[tensor] or found.indices[tensor] ~= nil
    problem.tensors[i].summed_dimension = found.summed_dimensions[tensor]
  end
end

---@param instance Instance
---@param returned any
local function add_baseline(instance, returned)
  if is_plan(returned) then
    local plan = plans.encode(returned, {})
    plan.label = "the script's baseline"
    instance.baselines = { not plan.rejection and function() return plan end or nil }
  else
    instance.baseline_outputs = generated.outputs(instance.named, returned)
  end
end

-- The plan of a reference that is made of operators. Like the baselines, it is lowered only when it is to run.
---@param instance Instance
---@return table
function problems.lower_reference(instance)
  local place = buffers.rounding(#instance.tensors)
  local listing = references.reference(instance.outputs, instance.context.device, place, instance.region ~= nil)
  return plans.encode(generated.steps(listing), {})
end

---@param instance Instance
---@param number integer
---@return table? nil after the last
function problems.lower_baseline(instance, number)
  local context, outputs = instance.context, instance.baseline_outputs
  if not instance.baselines then
    instance.baselines = {}
    for i, baseline in ipairs(outputs and references.baselines(outputs, context.precision, context.device) or {}) do
      instance.baselines[i] = function()
        local plan = plans.encode(generated.steps(baseline.lower()), {})
        plan.label = baseline.label
        return plan
      end
    end
  end
  return instance.baselines[number] and instance.baselines[number]()
end

---@class Weights what --weights names
---@field path string absolute
---@field is_folder boolean

---@param instance Instance
---@param weights Weights
---@return table[]
local function sets_with_weights(instance, weights)
  local files, sizes = {}, {}
  for i, dimension in ipairs(instance.task.dimensions) do
    sizes[i] = ("%s=%d"):format(dimension, instance.context.shape[dimension])
  end
  for _, tensor in ipairs(instance.tensors) do
    if tensor.is_weight then
      files[tensor.name] = distributions.file(tensor_files.of_weight(weights, tensor))
      files[tensor.name].file.must_be_finite = true
      files[tensor.name].file.at_shape = table.concat(sizes, ",")
    end
  end
  if not next(files) then
    check.fail("--weights has nothing to fill: %s marks no input with :weight()", instance.task.name)
  end
  return input_sets.encode(instance.task, instance.tensors, instance.context, files)
end

-- For a reference that is a kernel: no sum is likely to be longer than a side of a matrix, or than the elements of an
-- input for each one of the outputs'.
---@param tensors Buffer[]
---@return integer
local function guess_longest_sum(tensors)
  local longest, read, written = 1, 1, 1
  for _, tensor in ipairs(tensors) do
    if tensor.role ~= "input" then written = math.max(written, tensor.count) end
    if tensor.role ~= "output" then
      read = math.max(read, tensor.count)
      longest = math.max(longest, table.unpack(#tensor.shape > 1 and tensor.shape or {}))
    end
  end
  return math.max(longest, read // written)
end

-- All but the reference and the baselines.
---@param instance Instance
---@return table
local function encode_tensors(instance)
  local task, tensors, context = instance.task, instance.tensors, instance.context
  local magnitudes = input_sets.magnitudes(task, tensors, context.precision) or { 1, 1 }
  local problem = { tensors = {}, longest_sum = guess_longest_sum(tensors),
                    least_magnitude = magnitudes[1], greatest_magnitude = magnitudes[2],
                    sets = check.blaming(task.tensors, input_sets.encode, task, tensors, context) }
  for i, tensor in ipairs(tensors) do
    local is_cleared = tensor.role == "inout" and problem.sets[1].inputs[i].kind == "constant"
    problem.tensors[i] = { name = tensor.name, role = tensor.role, type = tensor.type, expected_type = tensor.type,
                           shape = tensor.shape, promised = tensor.is_promised or is_cleared, weight = tensor.is_weight,
                           declared = tensor.distribution ~= nil, infinite = tensor.may_be_infinite }
  end
  precisions.bound(problem, context.precision, tensors, task.tolerance)
  return problem
end

---@param instance Instance
---@param weights Weights?
---@param parts ("tensors"|"reference")? what is wanted, where that is less than everything
---@return table
function problems.encode(instance, weights, parts)
  local task, context, problem = instance.task, instance.context, encode_tensors(instance)
  problem.is_region = task.is_template
  if task.cannot_run or task.is_whole or parts == "tensors" then
    return problem
  elseif variants.is_variant(task.reference) then
    local plan = variants.family_of(task.reference, task).plan
    problem.reference = check.blaming(plan, function()
      return kernel_reference(instance, variants.plan(task.reference, instance))
    end)
  elseif task.reference then
    local truth = generated.evaluate(task.reference, instance.named, context.shape)
    check.blaming(task.reference, add_reference, instance, problem, truth)
  end
  if parts then
    return problem
  elseif task.baseline then
    check.blaming(task.baseline, add_baseline, instance, task.baseline(instance.named, context.shape))
  elseif task.baseline == nil and not task.is_stage then
    instance.baseline_outputs = instance.outputs
  end
  if weights and problem.answers then
    check.fail("--weights cannot change the inputs of %s, whose reference's answers are fixed", task.name)
  end
  problem.sets_with_weights = weights and sets_with_weights(instance, weights)
  return problem
end

return problems
