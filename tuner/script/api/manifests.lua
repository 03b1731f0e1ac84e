-- The manifest of a nightly job: checked, and with its defaults filled in. See docs/nightly.md.
local check = require "tuner.base.check"
local native = require "native"
local precisions = require "tuner.script.api.precisions"
local sandbox = require "tuner.script.api.sandbox"

-- A task takes these from the manifest unless it has its own.
local INHERITED = { "precisions", "budget", "strategy", "options" }
local MANIFEST_FIELDS = { "tasks", "architectures", "scheduler", "out", "time", "threshold", table.unpack(INHERITED) }
local TASK_FIELDS = { "space", "shapes", "time", "exports", table.unpack(INHERITED) }
-- Slurm's default MaxArraySize.
local MOST_SHARDS = 1001

local manifests = {}

---@param value any
---@param what string
---@return string
local function word(value, what)
  if check.type(value, "string", what) == "" or value:find("\0", 1, true) then
    check.fail("%s must not be empty or hold a NUL", what)
  end
  return value
end

---@param list any
---@param what string
---@return string[]
local function words(list, what)
  local copy = {}
  for i, item in ipairs(check.list(list or {}, what)) do
    copy[i] = word(item, "each of " .. what)
  end
  return copy
end

-- Runs `read`, and puts `place` before its complaint.
---@param place string
---@param read function
---@param ... any
---@return any
local function within(place, read, ...)
  local ok, result = pcall(read, ...)
  if not ok then
    check.fail("%s: %s", place, result)
  end
  return result
end

---@param given any
---@return table
local function read_export(given)
  check.fields(given, { "format", "path", "options" }, "export")
  return { format = word(given.format, "an export's format"), path = word(given.path, "an export's path"),
           options = words(given.options, "an export's options") }
end

---@param given any
---@param manifest table
---@return table
local function read_task(given, manifest)
  given = check.fields(type(given) == "string" and { space = given } or given, TASK_FIELDS, "task")
  local settings = {}
  for _, name in ipairs(INHERITED) do
    settings[name] = given[name] == nil and manifest[name] or given[name]
  end
  local task = {
    space = word(given.space, "space"), shapes = words(given.shapes, "shapes"), exports = {},
    precisions = words(settings.precisions, "precisions"), options = words(settings.options, "options"),
    budget = settings.budget and check.whole(settings.budget, "budget", 1),
    strategy = settings.strategy and word(settings.strategy, "strategy"),
    time = given.time and word(given.time, "time"),
  }
  for _, precision in ipairs(task.precisions) do
    check.choice(precision, { "all", table.unpack(precisions.names) }, "precision")
  end
  for i, export in ipairs(check.list(given.exports or {}, "exports")) do
    task.exports[i] = read_export(export)
  end
  return task
end

---@param given any
---@param name string
---@return table
local function read_architecture(given, name)
  check.fields(given, { "gpu", "shards", "sbatch" }, "architecture")
  if not name:find("^%w[%w_-]*$") then
    check.fail("its name can have only letters, digits, '_' and '-'")
  end
  local shards = check.whole(given.shards or 1, "shards", 1)
  if shards > MOST_SHARDS then
    check.fail("shards must be at most %d, not %d", MOST_SHARDS, shards)
  end
  local gpu = math.type(given.gpu) == "integer" and tostring(given.gpu) or given.gpu
  return { name = name, gpu = word(gpu or "all", "gpu"), shards = shards, sbatch = words(given.sbatch, "sbatch") }
end

---@param given any
---@return table
local function read_manifest(given)
  check.fields(check.type(given, "table", "what the manifest returns"), MANIFEST_FIELDS, "manifest")
  local manifest = {
    out = given.out and word(given.out, "out"), time = given.time and word(given.time, "time"),
    scheduler = check.choice(given.scheduler or "local", { "local", "slurm" }, "scheduler"),
    threshold = given.threshold and check.finite(given.threshold, "threshold"), tasks = {}, architectures = {},
  }
  if manifest.threshold and manifest.threshold < 0 then
    check.fail("threshold is a percentage, and cannot be %s", manifest.threshold)
  end
  for i, task in ipairs(check.list(given.tasks, "tasks")) do
    manifest.tasks[i] = within("task " .. i, read_task, task, given)
  end
  local architectures = given.architectures or { default = {} }
  for i, name in ipairs(check.names(architectures, "architectures")) do
    manifest.architectures[i] = within("architecture " .. name, read_architecture, architectures[name], name)
  end
  if #manifest.tasks == 0 or #manifest.architectures == 0 then
    check.fail("%s is empty", #manifest.tasks == 0 and "tasks" or "architectures")
  end
  return manifest
end

---@param request { path: string }
---@return table
function manifests.load(request)
  return within(request.path, read_manifest, (native.load_main((sandbox.globals()))()))
end

return manifests
