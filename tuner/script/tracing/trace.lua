-- The plan of a variant for other sizes and multiprocessor counts: the encoding of a Plan in which a number may be
-- { node = N }, the nodes that compute those, and the conditions under which the script would give that plan. The
-- count comes after the task's dimensions.
local calls = require "tuner.script.api.calls"
local check = require "tuner.base.check"
local elements = require "tuner.script.api.elements"
local families = require "tuner.script.api.families"
local load_for_tracing = require "tuner.script.tracing.sandbox"
local native = require "native"
local plans = require "tuner.script.api.plans"
local problems = require "tuner.script.api.problems"
local symbols = require "tuner.script.tracing.symbols"

-- Symbols cannot notice being used as a table's key or in rawequal, so the trace is compared with the script's own
-- plans: with each dimension at each of these sizes, and at this many mixtures of them.
local PROBES = { 0, 1, 2, 3, 4, 7, 8, 16, 31, 32, 33, 64, 100, 127, 128, 256, 333, 512, 1000, 1024, 4096, 4099, 65536 }
local MIXTURES = 100

---@class TraceRequest see script/trace.h
---@field sizes table<string, integer>
---@field precision string
---@field device table
---@field variant { family: string, config: table, stages: Choice[]? }
---@field free string[]? the dimensions that are symbols; by default all
---@field sm_count "fixed"|"pinned"|"followed"
---@field for_key boolean? no cross-check, and nothing of what is compiled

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

---@param instance Instance
---@param request TraceRequest
---@return { plan: table, shapes: table }
local function plan_variant(instance, request)
  local variant, context, shapes = request.variant, instance.context, {}
  local family = instance.task.family_named[variant.family]
  local macros = families.expand(family, variant.config, context)
  local returned = family.plan(check.strict(macros, "parameter"), context.shape, instance.named, context.device)
  for i, tensor in ipairs(instance.tensors) do
    shapes[i] = tensor.shape
  end
  local rules = { macros = macros, expand = variant.stages and calls.expander(instance, variant.stages, true) }
  return { plan = check.blaming(family.plan, plans.encode, returned, rules), shapes = shapes }
end

---@param instance Instance
---@param request TraceRequest
---@param tape Tape
local function require_constraints(instance, request, tape)
  local family = instance.task.family_named[request.variant.family]
  for _, rule in ipairs(family.constraints) do
    local test, positions = families.test_of(family, rule, instance.context)
    local values = {}
    for i, position in ipairs(positions) do
      values[i] = request.variant.config[family.parameters[position + 1].name]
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

---@param sample integer[] the sizes, and the multiprocessor count
---@param free integer[] positions among the sizes
---@param request TraceRequest
---@return integer[][]
local function probe_shapes(sample, free, request)
  local shapes, state, count = { sample }, 1, sample[#sample]
  local function add(position, value)
    shapes[#shapes + 1] = { table.unpack(sample) }
    shapes[#shapes][position] = value
  end
  for _, position in ipairs(free) do
    for _, size in ipairs(PROBES) do
      add(position, size)
    end
    add(position, sample[position] - 1)
  end
  for _ = 1, #free > 1 and MIXTURES or 0 do
    add(#sample, count)
    for _, position in ipairs(free) do
      state = state * 48271 % 2147483647 -- Lehmer's generator
      shapes[#shapes][position] = PROBES[2 + state % (#PROBES - 1)]
    end
  end
  for _, fewer in ipairs(request.sm_count ~= "fixed" and { count - 1, count * 6 // 7, count // 2 } or {}) do
    add(#sample, math.max(fewer, 1))
  end
  return shapes
end

---@param device table
---@param sm_count Quantity
---@return table
local function with_sm_count(device, sm_count)
  local copy = {}
  for name, value in next, device do
    copy[name] = value
  end
  copy.sm_count = sm_count
  return copy
end

---@param task Task
---@param request TraceRequest
---@param tape Tape
---@param traced table
---@param dimensions integer[]
local function cross_check(task, request, tape, traced, dimensions)
  local value_of, sizes, family = evaluate(tape, dimensions), {}, task.family_named[request.variant.family]
  if not value_of then
    return
  end
  for i, name in ipairs(task.dimensions) do
    sizes[name] = dimensions[i]
  end
  local planned, own = pcall(function()
    local device = with_sm_count(request.device, dimensions[#dimensions])
    local instance = problems.instantiate(task, sizes, request.precision, device)
    return not families.objection(family, request.variant.config, instance.context, true) and
      native.json(plan_variant(instance, request))
  end)
  native.enforce_limits()
  if not planned or own ~= comparable(replace(traced, value_of)) then
    check.fail_at(family.plan, "at %s the script does something else with a size than arithmetic%s",
                  native.json(sizes), planned and "" or ": " .. tostring(own))
  end
end

-- With "pinned", the trace holds only at those counts that leave the plan as it is.
---@param request TraceRequest
---@param tape Tape
---@param planned table
---@param sm_count Symbol
---@return table planned
---@return boolean whether the count matters to it, or to a condition
local function settle_sm_count(request, tape, planned, sm_count)
  local twins, is_read = symbols.substitute(tape, sm_count, request.device.sm_count), false
  for symbol, twin in next, twins do
    is_read = is_read or not rawequal(symbol, twin) and not rawequal(symbol, sm_count)
  end
  local followed = {}
  local pinned = replace(planned, function(symbol)
    symbols.encode(symbol)
    followed[symbol] = not rawequal(symbol, twins[symbol])
    return twins[symbol]
  end)
  for i = 1, #tape.symbols do
    local symbol = tape.symbols[i]
    is_read = is_read or followed[symbol] == true
    if followed[symbol] and request.sm_count == "pinned" then
      symbols.require(tape, symbols.apply("eq", symbol, twins[symbol]))
    end
  end
  return request.sm_count == "pinned" and pinned or planned, is_read
end

---@param task Task
---@param request TraceRequest
---@return table
return function(task, request)
  traceable = traceable or load_for_tracing()
  local tape, sizes, sample, free, is_free = symbols.tape(), {}, {}, {}, {}
  for _, name in ipairs(request.free or task.dimensions) do
    is_free[name] = true
  end
  tape.may_pin = (request.free or request.sm_count ~= "fixed") and {} or nil
  for i, name in ipairs(task.dimensions) do
    sample[i], sizes[name] = request.sizes[name], request.sizes[name]
    if is_free[name] then
      free[#free + 1], sizes[name] = i, symbols.dimension(tape, i - 1, sample[i]):within(0)
    end
    if is_free[name] and tape.may_pin then
      tape.may_pin[sizes[name]] = false
    end
  end
  local sm_count, is_read = request.device.sm_count, nil
  sample[#sample + 1] = sm_count
  -- A card with more multiprocessors runs the very plan that was validated.
  if request.sm_count ~= "fixed" then
    sm_count = symbols.apply("min", symbols.dimension(tape, #sample - 1, sm_count), sm_count)
  end
  local instance = problems.instantiate(traceable, sizes, request.precision, with_sm_count(request.device, sm_count))
  require_constraints(instance, request, tape)
  local planned = plan_variant(instance, request)
  if request.sm_count ~= "fixed" then
    planned, is_read = settle_sm_count(request, tape, planned, sm_count)
  end
  local traced = replace(planned, symbols.encode)
  if request.for_key then
    traced.plan.units, traced.plan.work = nil, nil
  else
    for _, dimensions in ipairs(probe_shapes(sample, free, request)) do
      cross_check(task, request, tape, traced, dimensions)
    end
  end
  traced.nodes, traced.conditions, traced.reads_sm_count = tape.nodes, tape.conditions, is_read
  return traced
end
