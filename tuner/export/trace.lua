-- The plan of the general variant for any shape: the encoding of a Plan in which a number may be { node = N }, the
-- nodes that compute those from the dimensions, and the conditions under which the script would give that plan.
local check = require "tuner.base.check"
local elements = require "tuner.script.api.elements"
local families = require "tuner.script.api.families"
local load_for_tracing = require "tuner.export.tracing_sandbox"
local native = require "native"
local plans = require "tuner.script.api.plans"
local problems = require "tuner.script.api.problems"
local symbols = require "tuner.export.symbols"

-- Symbols cannot notice being used as a table's key or in rawequal, so the trace is compared with the script's own
-- plans: with each dimension at each of these sizes, and at this many mixtures of them.
local PROBES = { 0, 1, 2, 3, 4, 7, 8, 16, 31, 32, 33, 64, 100, 127, 128, 256, 333, 512, 1000, 1024, 4096, 4099, 65536 }
local MIXTURES = 100

---@type Task?
local traceable

---@param value any
---@param change fun(value: any): any
---@return any copy with each symbol or node changed
local function replace(value, change)
  if symbols.is_symbol(value) or type(value) == "table" and value.node then
    return change(value)
  elseif type(value) ~= "table" then
    return value
  end
  local copy = {}
  for key, item in next, value do
    copy[key] = replace(item, change)
  end
  return copy
end

---@param task Task
---@return Family
local function general_family(task)
  for _, family in ipairs(task.families) do
    if family.name == task.general.family then
      return family
    end
  end
  error("the general variant has no family")
end

---@param task Task
---@param instance Instance
---@return { plan: table, shapes: table }
local function plan_general(task, instance)
  local family, context, shapes = general_family(task), instance.context, {}
  local macros = families.expand(family, task.general.config, context)
  local returned = family.plan(check.strict(macros, "parameter"), context.shape, instance.named, context.device)
  for i, tensor in ipairs(instance.tensors) do
    shapes[i] = tensor.shape
  end
  return { plan = check.blaming(family.plan, plans.encode, returned, { macros = macros }), shapes = shapes }
end

---@param task Task
---@param tape Tape
---@param context table<string, any>
local function require_constraints(task, tape, context)
  local family = general_family(task)
  for _, rule in ipairs(family.constraints) do
    local test, positions = families.test_of(family, rule, context)
    local values = {}
    for i, position in ipairs(positions) do
      values[i] = task.general.config[family.parameters[position + 1].name]
    end
    symbols.require(tape, symbols.explore(tape, function() return test(table.unpack(values)) end, {}))
  end
end

---@param tape Tape
---@param dimensions integer[]
---@return (fun(operand: any): integer)? nothing where the trace does not hold
local function evaluate(tape, dimensions)
  local values = {}
  local function value_of(operand) return type(operand) == "table" and values[operand.node] or operand end
  for i, node in ipairs(tape.nodes) do
    local left, right = value_of(node.left), value_of(node.right)
    if right == 0 and (node.op == "div" or node.op == "mod") or
      node.op == "mul" and math.abs(1.0 * left * right) > check.largest then
      return nil
    end
    values[i - 1] = node.op == "dimension" and dimensions[left + 1] or symbols.operations[node.op](left, right)
  end
  for _, condition in ipairs(tape.conditions) do
    if value_of(condition) == 0 then
      return nil
    end
  end
  return value_of
end

---@param planned table
---@return string
local function comparable(planned)
  for _, step in ipairs(planned.plan.steps or {}) do
    for _, scalar in ipairs(step.arguments or { step.value }) do
      if math.type(scalar.bits) then
        scalar.bits = ("0x%x"):format(scalar.bits & (-1 >> (64 - 8 * elements.bytes(scalar.type))))
      end
    end
  end
  return native.json(planned)
end

---@param task Task
---@param sample integer[]
---@return integer[][]
local function probe_shapes(task, sample)
  local shapes, state = { sample }, 1
  for i = 1, #task.dimensions do
    for _, size in ipairs(PROBES) do
      shapes[#shapes + 1] = { table.unpack(sample) }
      shapes[#shapes][i] = size
    end
  end
  for _ = 1, MIXTURES do
    shapes[#shapes + 1] = {}
    for i = 1, #task.dimensions do
      state = state * 48271 % 2147483647 -- Lehmer's generator
      shapes[#shapes][i] = PROBES[2 + state % (#PROBES - 1)]
    end
  end
  return shapes
end

---@param task Task
---@param request table
---@param tape Tape
---@param traced table
---@param dimensions integer[]
local function cross_check(task, request, tape, traced, dimensions)
  local value_of, sizes = evaluate(tape, dimensions), {}
  if not value_of then
    return
  end
  for i, name in ipairs(task.dimensions) do
    sizes[name] = dimensions[i]
  end
  local planned, own = pcall(function()
    local instance = problems.instantiate(task, sizes, request.precision, request.device)
    return not families.objection(general_family(task), task.general.config, instance.context, false) and
      native.json(plan_general(task, instance))
  end)
  native.enforce_limits()
  if not planned or own ~= comparable(replace(traced, value_of)) then
    check.fail_at(general_family(task).plan, "at %s the script does something else with a size than arithmetic%s",
                  native.json(sizes), planned and "" or ": " .. tostring(own))
  end
end

---@param task Task
---@param request { sizes: table<string, integer>, precision: string, device: table, for_key: boolean? }
---@return table
return function(task, request)
  traceable = traceable or load_for_tracing()
  local tape, sizes, sample = symbols.tape(), {}, {}
  for i, name in ipairs(task.dimensions) do
    sample[i] = request.sizes[name]
    sizes[name] = symbols.dimension(tape, i - 1, sample[i]):within(0)
  end
  local instance = problems.instantiate(traceable, sizes, request.precision, request.device)
  require_constraints(traceable, tape, instance.context)
  local traced = replace(plan_general(traceable, instance), symbols.encode)
  if request.for_key then
    traced.plan.units, traced.plan.work = nil, nil
  else
    for _, dimensions in ipairs(probe_shapes(task, sample)) do
      cross_check(task, request, tape, traced, dimensions)
    end
  end
  traced.nodes, traced.conditions = tape.nodes, tape.conditions
  return traced
end
