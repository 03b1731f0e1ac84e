-- Writes a script from a T1 file, the autotuning community's description of a tuning problem.
local check = require "tuner.base.check"
local fields = require "tuner.import.t1_fields"
local literals = require "tuner.import.literals"
local native = require "native"
local steps = require "tuner.script.api.steps"
local t1_arguments = require "tuner.import.t1_arguments"
local t1_launch = require "tuner.import.t1_launch"
local t1_space = require "tuner.import.t1_space"

local BUDGET_OPTIONS = { ConfigurationCount = "--budget", TuningDuration = "--time" }

---@param general T1Object
local function check_version(general)
  local version = general:optional("FormatVersion") or 1
  local major = tonumber(tostring(version):match("^%s*[vV]?(%d+)"))
  if not major or major > 1 then
    check.fail("it has FormatVersion %s; this program reads T1 version 1", check.show(version))
  elseif type(version) == "string" then
    fields.note(general.import, "FormatVersion is the text %s; the file is read as version 1", literals.value(version))
  end
end

-- A number or a list of them, each of which may be written as text.
---@param kernel T1Object
---@return any
local function problem_size_of(kernel)
  local size = fields.unquoted(kernel:optional("ProblemSize"))
  for i, item in ipairs(type(size) == "table" and size or {}) do
    size[i] = fields.unquoted(item)
  end
  return size
end

-- How long and how to search are the command line's to say.
---@param root T1Object
local function note_search(root)
  for _, budget in ipairs(root:list("Budget")) do
    local option = BUDGET_OPTIONS[budget.unread.Type]
    if option then
      budget:optional("Type")
      fields.note(root.import, "Budget is not applied; pass %s %s", option, budget:required("BudgetValue", "number"))
    end
  end
  local strategy = root:object("Search"):optional("Name", "string")
  if strategy then
    fields.note(root.import, "Search '%s' is not applied; choose with --strategy", strategy)
  end
end

-- Kernel Tuner also looks in the folder above the T1 file.
---@param kernel T1Object
---@return string
local function source_of(kernel)
  local file = kernel:optional("KernelFile", "string")
  if not file then
    fields.obstruct(kernel.import, "it names no KernelFile")
    return ""
  end
  local is_above = not steps.has_source(file) and steps.has_source("../" .. file)
  return fields.path(kernel.import, is_above and "../" .. file or file)
end

---@param import T1Import
---@param answers string[]?
---@param default string[]?
---@return any[]
local function reference_lines(import, answers, default)
  if answers then
    return { "  reference = function()", "    return {", "      " .. table.concat(answers, ",\n      ") .. ",",
             "    }", "  end," }
  elseif default then
    fields.note(import, "variants are validated against the Default configuration, which is taken to be right")
    return { "  reference = variant {}, -- the default" }
  end
  fields.note(import, "there is no reference and no whole Default; add one, or tune with --no-reference")
  return { "  -- TODO: reference = variant { NAME = VALUE, ... }, a configuration known to be right" }
end

---@param import T1Import
---@return string
local function obstacle_line(import)
  if #import.obstacles > 0 then
    return ("  cannot_run = %s,"):format(literals.value(table.concat(import.obstacles, "; ")))
  end
  return '  cannot_run = not has_source(source) and "the kernel file " .. source .. " is missing",'
end

---@param kernel T1Object
---@param name string
---@param given T1Arguments
---@param problem_size any
---@return any[]
local function plan_lines(kernel, name, given, problem_size)
  return {
    "  plan = function(p, _, t)",
    "    return launch {",
    "      source = source,",
    ("      kernel = %s,"):format(literals.value(name)),
    t1_launch.geometry(kernel, problem_size),
    t1_launch.shared_bytes(kernel, given.shared_bytes),
    literals.list_field("      ", "args", given.args),
    #given.constants > 0 and literals.list_field("      ", "constants", given.constants),
    t1_launch.options(kernel),
    "    }",
    "  end,",
  }
end

---@param request { content: string, file: string, route: string }
---@return { text: string, notes: string[] }
return function(request)
  local import = { route = request.route, notes = {}, obstacles = {}, objects = {}, parameters = {}, values = {} }
  local root = fields.open(import, native.parse_json(request.content), "")
  local general, kernel = root:object("General"), root:object("KernelSpecification")
  check_version(general)
  local space, default = t1_space.read(root:object("ConfigurationSpace"))
  local language, kernel_name = kernel:optional("Language", "string") or "CUDA", kernel:optional("KernelName", "string")
  if language:upper() ~= "CUDA" then
    fields.obstruct(import, "its kernel is %s, and only CUDA kernels can be tuned", language)
  end
  local name = general:optional("BenchmarkName", "string") or kernel_name or request.file:gsub("%.[^.]*$", "")
  local source, problem_size = source_of(kernel), problem_size_of(kernel)
  local given = t1_arguments.read(kernel, problem_size)
  local plan = plan_lines(kernel, kernel_name or name, given, problem_size)
  local reference = reference_lines(import, t1_arguments.answers(kernel, given), default)
  note_search(root)
  fields.note_unread(import)

  local task = literals.lines {
    "return task {",
    ("  name = %s,"):format(literals.value(name)),
    obstacle_line(import),
    "  shapes = { imported = {} },",
    "  tensors = function()", "    return {", given.tensors, "    }", "  end,",
    reference, space, plan,
    "}",
  }
  local head = { literals.comment("", "Imported from the T1 file " .. request.file .. ".") }
  for i, note in ipairs(import.notes) do
    head[i + 1] = literals.comment("", "Note: " .. note .. ".")
  end
  return {
    notes = import.notes,
    text = literals.lines {
      head, task:find("python%.") ~= nil and 'local python = require "tunefork.python"',
      "local source = " .. literals.value(source), "",
    } .. task,
  }
end
