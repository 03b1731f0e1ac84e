-- The world that a script runs in: the API, the pure parts of Lua's library, and other scripts. Nothing else.
local buffers = require "tuner.script.api.buffers"
local check = require "tuner.base.check"
local distributions = require "tuner.script.api.distributions"
local elements = require "tuner.script.api.elements"
local generated = require "tuner.script.api.generated"
local graph_files = require "tuner.script.api.graph_files"
local native = require "native"
local ref = require "tuner.graph.ref"
local stages = require "tuner.script.api.stages"
local steps = require "tuner.script.api.steps"
local tasks = require "tuner.script.api.tasks"
local tensor_maps = require "tuner.script.api.tensor_maps"
local variants = require "tuner.script.api.variants"

local KEPT = { "assert", "error", "getmetatable", "ipairs", "rawequal", "rawget", "rawlen", "rawset", "select",
               "setmetatable", "tonumber", "tostring", "type", "_VERSION" }
local WITHHELD = { collectgarbage = true, coroutine = true, debug = true, dofile = true, io = true, load = true,
                   loadfile = true, os = true, package = true }

local sandbox = {}

---@param map any
---@return function, any, any
local function ordered_pairs(map)
  local meta = getmetatable(check.type(map, "table", "the argument of pairs"))
  if meta and meta.__pairs then
    return meta.__pairs(map)
  end
  local keys, at = check.sorted_keys(map), 0
  return function()
    repeat
      at = at + 1
    until keys[at] == nil or rawget(map, keys[at]) ~= nil
    if keys[at] ~= nil then
      return keys[at], rawget(map, keys[at])
    end
  end, map, nil
end

---@param map table
---@param previous any
---@return any, any
local function ordered_next(map, previous)
  for _, key in ipairs(check.sorted_keys(check.type(map, "table", "the argument of next"))) do
    if previous == nil or check.key_order(previous, key) then
      return key, rawget(map, key)
    end
  end
  return nil
end

-- A script may catch its own errors, but not that of running out of time.
---@param ... any
---@return any ...
local function unless_overdue(...)
  native.enforce_limits()
  return ...
end

---@param dividend integer
---@param divisor integer
---@return integer
local function ceil_div(dividend, divisor)
  divisor = check.whole(divisor, "the divisor", 1)
  return (check.whole(dividend, "the dividend") + divisor - 1) // divisor
end

---@param ... any
local function print_to_errors(...)
  local words = table.pack(...)
  for i = 1, words.n do
    words[i] = tostring(words[i])
  end
  native.print(table.concat(words, "\t", 1, words.n))
end

---@param declared Stages
---@return table<string, function>
local function api_functions(declared)
  local api = {
    stage = function(fields) return stages.declare(declared, fields) end,
    task = tasks.task, input = buffers.input, output = buffers.output, inout = buffers.inout, scratch = buffers.scratch,
    fill = steps.fill, copy = steps.copy, once = steps.once, reject = steps.reject,
    tensor_map = tensor_maps.tensor_map, normal = distributions.normal, uniform = distributions.uniform,
    integers = distributions.integers, constant = distributions.constant, values = distributions.values,
    pointers = steps.pointers,
    variant = variants.variant, has_source = steps.has_source, reinterpret = steps.reinterpret,
    graph = graph_files.graph,
    ceil_div = ceil_div, round_up = function(value, unit) return ceil_div(value, unit) * unit end,
    pairs = ordered_pairs, next = ordered_next, print = print_to_errors,
    pcall = function(...) return unless_overdue(pcall(...)) end,
    xpcall = function(...) return unless_overdue(xpcall(...)) end,
  }
  for _, name in ipairs(elements.names) do
    api[name] = function(value) return elements.scalar(name, value) end
  end
  for _, format in ipairs { "npy", "safetensors", "binary" } do
    api[format] = function(...) return distributions.file(format, ...) end
  end
  return api
end

-- A tail call into a Lua function would drop the script's frame, and with it the line that an error should name.
---@param functions table<string, function>
---@return table<string, any>
local function anchored(functions)
  local result = {}
  for name, run in next, functions do
    result[name] = native.anchored(run)
  end
  return result
end

---@param globals table
---@param rewrite (fun(text: string): string)?
---@param only_shipped boolean?
---@return fun(name: string): any
local function require_for(globals, rewrite, only_shipped)
  local loaded, loading = {}, {}
  return native.anchored(function(name)
    if not check.type(name, "string", "a module's name"):find("^[%w_][%w_%-./]*$") or name:find("%.%.") then
      check.fail("'%s' is not a module's name; write it like \"lib.tiles\"", name)
    elseif name == "tunefork.python" then
      return check.strict(require "tuner.script.api.python", "member of python")
    elseif loading[name] and loaded[name] == nil then
      check.fail("module '%s' requires itself", name)
    elseif not loading[name] then
      local chunk = native.load_module(name:gsub("%.", "/") .. ".lua", globals, rewrite, only_shipped)
      loading[name] = true
      local result = chunk(name)
      loaded[name] = result == nil or result
    end
    return loaded[name]
  end)
end

---@param rewrite (fun(text: string): string)? applied to each required script before it is loaded
---@param only_shipped boolean? keeps `require` and `launch` away from the script's folder
---@return table, Stages
function sandbox.globals(rewrite, only_shipped)
  local declared = { named = {} }
  ---@type table<string, any>
  local globals = anchored(api_functions(declared))
  for _, name in ipairs(KEPT) do
    globals[name] = _ENV[name]
  end
  for _, name in ipairs { "math", "string", "table", "utf8" } do
    globals[name] = check.strict(_ENV[name], "member of " .. name)
  end
  globals.launch = native.anchored(function(fields) return steps.launch(fields, only_shipped) end)
  globals.ref, globals.auto = check.strict(anchored(ref), "operator"), generated.auto
  globals.nullptr, globals.require, globals._G = buffers.nullptr, require_for(globals, rewrite, only_shipped), globals
  return setmetatable(globals, {
    __index = function(_, name)
      if WITHHELD[name] then
        check.fail("'%s' is not available: a script can only describe, and require other scripts", name)
      end
      check.unknown(name, globals, "name")
    end,
    __metatable = false,
  }), declared
end

-- Taken from the real libraries, since a script reaches `string` through any string too. Random numbers would make
-- plans differ from run to run.
for library, names in next, { [string] = { "dump" }, [math] = { "random", "randomseed" } } do
  for _, name in ipairs(names) do
    library[name] = nil
  end
end
getmetatable("").__metatable = false

return sandbox
