-- stage {...}: a small task without shapes, which a task's plan calls on its own buffers.
local buffers = require "tuner.script.api.buffers"
local check = require "tuner.base.check"
local native = require "native"
local steps = require "tuner.script.api.steps"
local tasks = require "tuner.script.api.tasks"

local stages = {}

---@class Stages the stages of one run of a script
---@field named table<string, Task>
---@field closed boolean? set once the script has returned its task

---@param stage Task
---@param fields table
---@return Step
local function call(stage, fields)
  local what = ("a call of stage '%s'"):format(stage.name)
  check.fields(fields, { "label", "shape", "tensors" }, "stage call")
  local addresses = {}
  for _, name in ipairs(check.names(fields.tensors, "the tensors of " .. what)) do
    addresses[name] = buffers.extent(fields.tensors[name], ("'%s' in %s"):format(name, what))
  end
  return steps.call { stage = stage, label = check.optional(fields.label, "string", "label") or stage.name,
                      sizes = tasks.complete_shape(stage, fields.shape or {}, "the shape of " .. what),
                      addresses = addresses }
end

---@param declared Stages
---@param fields table
---@return fun(fields: table): Step
function stages.declare(declared, fields)
  local stage = tasks.stage(fields)
  if declared.closed then
    check.fail("stage '%s' must be declared as the script loads, not inside one of the task's functions", stage.name)
  elseif declared.named[stage.name] then
    check.fail("the script has two stages named '%s'", stage.name)
  end
  declared.named[stage.name] = stage
  return native.anchored(function(given) return call(stage, given) end)
end

return stages
