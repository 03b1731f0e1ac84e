-- Plans that are generated from a graph of `ref` operators: their steps, and the family `auto`.
local auto = require "tuner.fusion.auto"
local buffers = require "tuner.script.api.buffers"
local check = require "tuner.base.check"
local graph = require "tuner.graph.graph"
local steps = require "tuner.script.api.steps"

local generated = {}

-- What a script puts among its `families`.
generated.auto = check.class("generated family") {}

-- Pairs each output with the value that the script gave it.
---@param tensors table<string, Buffer>
---@param values any
---@return Output[]
function generated.outputs(tensors, values)
  local outputs, names = {}, {}
  for _, name in ipairs(check.sorted_keys(tensors)) do
    names[#names + 1] = tensors[name].role ~= "input" and name or nil
  end
  check.fields(values, names, "reference")
  for i, name in ipairs(names) do
    if not graph.is_value(values[name]) then
      check.fail("output '%s' needs a value built from ref operators, not %s", name, check.show(values[name]))
    end
    outputs[i] = { tensor = tensors[name], value = values[name] }
  end
  return outputs
end

---@param listing Listing
---@return Step[]
function generated.steps(listing)
  local slots, list = {}, {}
  for slot, bytes in ipairs(listing.slot_bytes) do
    slots[slot] = buffers.scratch("u8", bytes)
  end
  for i, action in ipairs(listing.actions) do
    local arguments = {}
    for position, place in ipairs(action.places) do
      arguments[position] = place and (place.tensor or slots[place.slot]):at(place.offset) or buffers.nullptr
    end
    if action.code then
      arguments[#arguments + 1] = action.items
      list[i] = steps.launch { code = action.code, kernel = action.kernel, defines = {}, grid = action.grid,
                               block = action.block, args = arguments }
    elseif action.operation then
      list[i] = steps.library { operation = action.operation, attributes = action.attributes, buffers = arguments }
    else
      list[i] = steps.copy { from = arguments[1], to = arguments[2], bytes = action.copy_bytes }
    end
  end
  return list
end

-- The outputs of the task's graph: its reference's, or where that is a kernel or answers in files, its baseline's.
---@param task Task
---@param tensors table<string, Buffer>
---@param shape table<string, integer>
---@return Output[]?
local function graph_of(task, tensors, shape)
  for _, field in ipairs { "reference", "baseline" } do
    local returned = type(task[field]) == "function" and task[field](tensors, shape)
    if type(returned) == "table" and graph.is_value(select(2, next(returned))) and not steps.is_step(returned) then
      return check.blaming(task[field], generated.outputs, tensors, returned)
    end
  end
end

-- The regions that `auto` would run, if the task has a graph.
---@param instance Instance
---@return table?
function generated.partition(instance)
  local outputs = graph_of(instance.task, instance.named, instance.context.shape)
  return outputs and auto.describe(outputs)
end

-- The fields of the family `auto`.
---@param task Task
---@return table
function generated.family(task)
  local needed = "a task needs a `plan`, or else a `reference` made of ref operators, from which one is generated"
  if type(task.reference) ~= "function" and not task.baseline then
    check.fail(needed)
  end
  local function plan(p, s, t, device)
    local outputs = graph_of(task, t, s) or check.fail_at(task.tensors, needed)
    local listing, objection = auto.plan(outputs, p, device.sm_count)
    return listing and generated.steps(listing) or steps.reject(objection)
  end
  return { params = auto.params, derived = auto.derived, constraints = auto.constraints, default = auto.default,
           plan = plan }
end

return generated
