-- The sets of inputs that variants are validated on: the built-in ones, changed and joined by the script's.
local check = require "tuner.base.check"
local distributions = require "tuner.script.api.distributions"
local elements = require "tuner.script.api.elements"

-- A thousand times a normal draw stays below fp16's 65504, and a thousandth is mostly above its subnormals.
local WIDE, NARROW, FP8 = { 1e-12, 1e12 }, { 1e-3, 1e3 }, { 0.25, 16 }

local input_sets = {}

---@param tensor Buffer
---@return Distribution
local function declared(tensor)
  return tensor.distribution or elements.is_float(tensor.type) and distributions.normal() or
    distributions.integers(0, tensor.type == "bool" and 1 or 100)
end

---@param task Task
---@param tensors Buffer[]
---@param precision string
---@return (number[]|false)
function input_sets.magnitudes(task, tensors, precision)
  if task.magnitudes ~= nil then
    return task.magnitudes
  end
  local narrow = precision == "fp16"
  for _, tensor in ipairs(tensors) do
    if elements.is_float(tensor.type) and elements.bytes(tensor.type) == 1 then
      return FP8
    end
    narrow = narrow or tensor.type == "f16"
  end
  return narrow and NARROW or WIDE
end

---@param sets any
---@param tensors Buffer[]
---@return table<string, table<string, Distribution>>
local function checked(sets, tensors)
  local inputs = {}
  for _, tensor in ipairs(tensors) do
    inputs[tensor.name] = tensor.role ~= "output" or nil
  end
  for _, set in ipairs(check.names(sets, "what input_sets returns")) do
    for _, name in ipairs(check.names(sets[set], ("input set '%s'"):format(set))) do
      if not inputs[name] then
        check.unknown(name, inputs, ("input in set '%s':"):format(set))
      elseif not distributions.is_distribution(sets[set][name]) then
        check.fail("'%s' in input set '%s' must be a distribution, not %s", name, set, check.show(sets[set][name]))
      end
    end
  end
  return sets
end

-- A built-in set that would repeat `typical` is left out.
---@param task Task
---@param tensors Buffer[]
---@param context table<string, any>
---@param weights table<string, Distribution>? in place of what those tensors declare
---@return table[]
function input_sets.encode(task, tensors, context, weights)
  local given = task.input_sets and
    check.blaming(task.input_sets, checked, task.input_sets(context.shape, context.precision), tensors) or {}
  local magnitudes = input_sets.magnitudes(task, tensors, context.precision) or {}
  local magnitude_of = { tiny = magnitudes[1], huge = magnitudes[2] }
  local names = { "typical", "ramp" }
  for _, name in ipairs(check.sorted_keys(given)) do
    if name ~= "typical" and name ~= "ramp" and name ~= "huge" and name ~= "tiny" then
      names[#names + 1] = name
    end
  end
  table.move({ "huge", "tiny" }, 1, 2, #names + 1, names)

  local sets, stored = {}, {}
  for _, name in ipairs(names) do
    local set, differs = { name = name, magnitude = magnitude_of[name] or 1, inputs = {} }, name == "typical"
    for i, tensor in ipairs(tensors) do
      local weight = weights and weights[tensor.name]
      local chosen = not (weight and name == "typical") and given[name] and given[name][tensor.name]
      stored[i] = stored[i] or {}
      -- A ramp shifts the mean, which in a weight is a gain that multiplies from layer to layer until it overflows.
      local usual = weight or name == "ramp" and not tensor.is_weight and declared(tensor):ramped() or declared(tensor)
      local input = distributions.encode(chosen or usual, tensor, stored[i])
      local is_free = not chosen and not weight and not tensor.distribution and elements.is_float(tensor.type)
      input.extreme = is_free and magnitude_of[name] ~= nil
      differs = differs or tensor.role ~= "output" and (chosen or input.extreme or name == "ramp" and input.ramped)
      set.inputs[i] = input
    end
    sets[#sets + 1] = differs and set or nil
  end
  return sets
end

return input_sets
