-- Asks the compiler about a source, and supplies what its errors say is lacking: folders of headers, flags and macros.
local check = require "tuner.base.check"
local compile_options = require "tuner.script.api.compile_options"
local declarations = require "tuner.import.declarations"
local native = require "native"
local plans = require "tuner.script.api.plans"
local steps = require "tuner.script.api.steps"

local MAX_ROUNDS, MAX_LEVELS_UP, MAX_ENTRIES = 24, 6, 200
-- A header is often written for a file that has included these.
local USUAL_HEADERS = { { "^_?_?half2?$", "cuda_fp16.h" }, { "^_?_?nv_bfloat162?$", "cuda_bf16.h" },
                        { "^__nv_fp8", "cuda_fp8.h" }, { "^u?int%d+_t$", "stdint.h" }, { "^FLT_", "float.h" },
                        { "^U?INT_M[AI][XN]$", "limits.h" }, { "^INFINITY$", "math.h" }, { "^CUtensorMap$", "cuda.h" } }

local inquiry = {}

---@class Folder
---@field path string from the source's folder
---@field written string from the script's

---@class Inquiry
---@field request KernelRequest
---@field folders Folder[]
---@field options string[]
---@field macros table<string, any> the values to compile with
---@field on_undefined fun(name: string, is_type: boolean) gives a name a value in `macros`
---@field asked integer how many of the request's answers have been used

---@class Reflection
---@field kernels table[] see compile/worker/reflection.h
---@field constants table[]
---@field undefined string[] the functions that it calls and other sources define
---@field log string? in place of those, if it does not compile

---@param folder string
---@return string[]
local function entries_of(folder)
  local names = native.list_folder(folder) or {}
  return #names <= MAX_ENTRIES and names or {}
end

-- Looks in the folders above the source, in their own folders, and in those named include up to three levels down.
---@param header string
---@return string?
local function find_folder(header)
  for level = 0, MAX_LEVELS_UP do
    local above = ("../"):rep(level)
    if (native.resolve(above .. ".") or "/"):find("^/[^/]*$") then
      return nil
    end
    local folders = { above }
    for _, child in ipairs(entries_of(above .. ".")) do
      folders[#folders + 1] = above .. child .. "/"
      folders[#folders + 1] = above .. child .. "/include/"
      for _, grandchild in ipairs(entries_of(above .. child)) do
        folders[#folders + 1] = above .. child .. "/" .. grandchild .. "/include/"
      end
    end
    for _, folder in ipairs(folders) do
      if native.resolve(folder .. header) then
        return folder
      end
    end
  end
end

---@param path string
---@return string without "name/.." and the last slash
local function shortened(path)
  local parts = {}
  for part in path:gmatch("[^/]+") do
    local cancels = part == ".." and parts[1] and parts[#parts] ~= ".."
    parts[#parts + (cancels and 0 or 1)] = not cancels and part or nil
  end
  return (path:match("^/") or parts[1] and "" or ".") .. table.concat(parts, "/")
end

---@param self Inquiry
---@param option string
---@return boolean whether it is new
local function add_option(self, option)
  for _, present in ipairs(self.options) do
    if present == option then
      return false
    end
  end
  self.options[#self.options + 1] = option
  return true
end

---@param self Inquiry
---@param header string
---@return boolean
local function add_folder(self, header)
  local path = find_folder(header)
  for _, folder in ipairs(self.folders) do
    path = folder.path ~= path and path or nil
  end
  self.folders[#self.folders + 1] = path and { path = path, written = shortened(self.request.route .. path) }
  return path ~= nil
end

---@param self Inquiry
---@param log string
---@return boolean whether there is something new to try
local function mend(self, log)
  local header = log:match("error: ([^\n:]+): No such file") or log:match('open source file "([^"]+)"')
  if header then
    return add_folder(self, header)
  end
  local standard = log:match("#error[^\n]-[Cc]%+%+ ?(2%d)")
  if standard or log:find("Unresolved extern function") then
    return add_option(self, standard and "-std=c++" .. standard or "-rdc=true")
  end
  local mended, undefined = false, {}
  for flag in log:gmatch("%-%-e[%l-]+") do
    mended = (flag == "--expt-relaxed-constexpr" or flag == "--extended-lambda") and add_option(self, flag) or mended
  end
  for name in log:gmatch('identifier "([%w_]+)" is undefined\n') do
    for _, usual in ipairs(USUAL_HEADERS) do
      mended = name:find(usual[1]) and add_option(self, "--pre-include=" .. usual[2]) or mended
    end
    undefined[#undefined + 1] = name
  end
  -- After an error of another kind, names look missing whose declarations it spoilt.
  if not (log:match("error: [^\n]*") or ""):find("is undefined$") then
    return mended
  end
  -- A missing type spoils the declarations that have it, so that their names look missing too.
  for _, wants_types in ipairs { true, false } do
    for _, name in ipairs(mended and {} or undefined) do
      if self.macros[name] == nil and not name:find("^tunefork_") and
          not self.request.content:find("%f[%w_]" .. name .. "%s*%(") and
          declarations.is_type(self.request.content, name) == wants_types then
        self.on_undefined(name, wants_types)
        mended = true
      end
    end
  end
  return mended
end

-- The draft is started again when the answer has come.
---@param self Inquiry
---@param fields table a launch's
---@return Reflection
local function ask_once(self, fields)
  self.asked = self.asked + 1
  if self.request.answers[self.asked] then
    return self.request.answers[self.asked]
  end
  local folders = {}
  for i, folder in ipairs(self.folders) do
    folders[i] = folder.path
  end
  local options = compile_options.all { source = self.request.file, options = self.options,
                                        compile_commands = self.request.database and self.request.database.path }
  local step = steps.launch { source = fields.source, code = fields.code, kernel = fields.kernel or "none", grid = 1,
                              block = 1, include_dirs = folders, options = options }
  local unit = plans.encode(step, { macros = self.macros }).units[1]
  unit.kernels = fields.kernel and unit.kernels or {}
  error { question = unit }
end

-- Without a `kernel`, the answer lists all that the source has, and no more than their names.
---@param self Inquiry
---@param fields { source: string?, code: string?, kernel: string? }
---@return Reflection
function inquiry.ask(self, fields)
  local answer = ask_once(self, fields)
  for _ = 1, MAX_ROUNDS do
    if not answer.log or not mend(self, answer.log) then
      break
    end
    answer = ask_once(self, fields)
  end
  return answer
end

---@param self Inquiry
---@param answer Reflection that did not compile
function inquiry.refuse(self, answer)
  local guessed = table.concat(check.sorted_keys(self.macros), ", ")
  check.fail("it does not compile%s; --include, --option and --compile-commands give what its build does:\n%s",
             guessed ~= "" and ", with values guessed for " .. guessed or "", answer.log)
end

return inquiry
