-- Puts the encoded plan of a stage into that of a task: on the call's buffers, sharing units and scratch memory.
local native = require "native"

local splices = {}

---@class Splicer
---@field plan table the task's
---@field once table[] the steps that will lead it
---@field units table<string, integer>
---@field free integer[] scratch buffers of earlier calls that nothing can still be using
---@field busy integer[] those that something can
---@field seen integer how many of the plan's steps these two lists account for

---@param plan table
---@param once table[]
---@return Splicer
function splices.new(plan, once)
  return { plan = plan, once = once, units = {}, free = {}, busy = {}, seen = 0 }
end

-- Units stay exactly as the stage has them, so a network needs no compile that its stages did not.
---@param splicer Splicer
---@param unit table
---@return integer
local function place_unit(splicer, unit)
  local key, units = native.json(unit), splicer.plan.units
  if not splicer.units[key] then
    splicer.units[key], units[#units + 1] = #units, unit
  end
  return splicer.units[key]
end

-- Any number of dependent launches can be running at once, and a kernel may write its own scratch before it waits.
-- So scratch comes free only at a step that waits for all before it.
---@param splicer Splicer
---@param first table the step that comes next
local function release_scratch(splicer, first)
  local steps, waits = splicer.plan.steps, not first.dependent
  for i = splicer.seen + 1, #steps do
    waits = waits or not steps[i].dependent
  end
  if waits then
    table.move(splicer.busy, 1, #splicer.busy, #splicer.free + 1, splicer.free)
    splicer.busy = {}
  end
end

-- Takes the free buffer that is nearest in size, and lets it grow.
---@param splicer Splicer
---@param bytes integer
---@return integer
local function take_scratch(splicer, bytes)
  local sizes, free, best = splicer.plan.scratch_bytes, splicer.free, nil
  for i, index in ipairs(free) do
    if not best or math.abs(sizes[index + 1] - bytes) < math.abs(sizes[free[best] + 1] - bytes) then
      best = i
    end
  end
  local index = best and table.remove(free, best) or #sizes
  sizes[index + 1] = best and math.max(sizes[index + 1], bytes) or bytes
  return index
end

---@param original table
---@return table
local function copy_of(original)
  local copy = {}
  for key, value in next, original do
    copy[key] = value
  end
  return copy
end

-- An encoded address or argument of the stage, as the task sees it.
---@param value table?
---@param places table<string, table[]> where the stage's tensors and scratch buffers are
---@return table?
local function moved(value, places)
  local place = value and places[value.buffer] and places[value.buffer][value.index + 1]
  if not value or not place then
    return value
  end
  local copy = copy_of(value)
  copy.buffer, copy.index, copy.offset_bytes = place.buffer, place.index, place.offset_bytes + value.offset_bytes
  return copy
end

-- A stage's leading steps run once only if the call gives them weights. Otherwise they run in each call.
---@param stage table
---@param is_weight boolean[]
---@return integer how many do
---@return table<integer, boolean> the scratch buffers that they prepare
local function find_once(stage, is_weight)
  local prepared = {}
  for i = 1, stage.once_count or 0 do
    local step = stage.steps[i]
    for _, address in next, step.arguments or { step.from, step.to } do
      if address.buffer == "tensor" and not is_weight[address.index + 1] then
        return 0, {}
      elseif address.buffer == "scratch" then
        prepared[address.index + 1] = true
      end
    end
  end
  return stage.once_count or 0, prepared
end

---@param splicer Splicer
---@param stage table the stage's encoded plan
---@param tensors table[] the encoded address of each of its tensors
---@param is_weight boolean[] for each of those
function splices.add(splicer, stage, tensors, is_weight)
  local steps, sizes = splicer.plan.steps, splicer.plan.scratch_bytes
  local places, units, once_count, prepared = { tensor = tensors, scratch = {} }, {}, find_once(stage, is_weight)
  release_scratch(splicer, stage.steps[once_count + 1])
  for i, bytes in ipairs(stage.scratch_bytes) do
    local index = prepared[i] and #sizes or take_scratch(splicer, bytes)
    sizes[index + 1] = sizes[index + 1] or bytes
    places.scratch[i] = { buffer = "scratch", index = index, offset_bytes = 0 }
  end
  for i, unit in ipairs(stage.units) do
    units[i - 1] = place_unit(splicer, unit)
  end
  for position, original in ipairs(stage.steps) do
    local step = copy_of(original)
    step.unit, step.from, step.to = units[step.unit], moved(step.from, places), moved(step.to, places)
    step.arguments = step.arguments and {}
    for i, argument in ipairs(original.arguments or {}) do
      step.arguments[i] = moved(argument, places)
    end
    if position <= once_count then
      splicer.once[#splicer.once + 1] = step
    else
      release_scratch(splicer, step)
      steps[#steps + 1] = step
      splicer.seen = #steps
    end
  end
  for i, place in ipairs(places.scratch) do
    splicer.busy[#splicer.busy + 1] = not prepared[i] and place.index or nil
  end
end

return splices
