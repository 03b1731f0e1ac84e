-- What can be read off a CUDA source without compiling it: its kernels' parameters, the macros that it expects from
-- outside, and its constant memory. It is a guess, for a person to check.
local check = require "tuner.space.api.check"
local translate = require "tuner.space.python.translate"

-- The first that matches names the type.
local TYPES = {
  { "bfloat16", "bf16" }, { "half", "f16" }, { "float", "f32" }, { "double", "f64" }, { "bool", "u8" },
  { "uint8_t", "u8" }, { "uint16_t", "u16" }, { "uint32_t", "u32" }, { "uint64_t", "u64" }, { "size_t", "u64" },
  { "int8_t", "i8" }, { "int16_t", "i16" }, { "int64_t", "i64" }, { "ptrdiff_t", "i64" }, { "u?char", "i8" },
  { "u?short", "i16" }, { "u?long", "i64" }, { "u?int", "i32" }, { "unsigned", "i32" },
}
local BUILT_IN = { "^_", "^CUDA", "^CU_", "^FLT_", "^DBL_", "^U?INT%d*_", "^M_", "^NULL$", "^INFINITY$", "^NAN$",
                   "^NDEBUG$", "_H_*$", "_CUH$", "^kernel_tuner$", "^grid_size_[xyz]$" }

---@class Declaration
---@field name string
---@field written string
---@field type string? nil where it is not known
---@field is_pointer boolean
---@field is_const boolean
---@field size string? what stands in its brackets
---@field default string?

---@class Signature
---@field name string
---@field others string[] the file's other kernels
---@field parameters Declaration[]
---@field template Declaration[]
---@field constants Declaration[]
---@field macros { name: string, default: string?, is_switch: boolean }[]
---@field fixed string[] macros that the file sets whatever comes from outside
---@field code string without comments and strings

local signature = {}

---@param text string
---@return string
local function without_comments(text)
  local parts, at = {}, 1
  while true do
    local start = text:find('[/"]', at)
    parts[#parts + 1] = text:sub(at, (start or 0) - 1)
    if not start then
      return table.concat(parts)
    end
    local skipped = text:match("^//[^\n]*", start) or text:match("^/%*.-%*/", start) or text:match('^"[^"\n]*"', start)
    parts[#parts + 1], at = skipped and " " or text:sub(start, start), start + (skipped and #skipped or 1)
  end
end

---@param written string
---@param code string where a typedef may be
---@return string?
local function element_type(written, code)
  for word in written:gmatch("[%a_][%w_]*") do
    written = written .. " " .. (code:match("typedef%s+([%w_ ]-)%s+" .. word .. "%s*;") or
      code:match("using%s+" .. word .. "%s*=([%w_ ]+);") or "")
  end
  for _, entry in ipairs(TYPES) do
    local word = written:match("%f[%w]" .. entry[1] .. "%d*%f[%W]")
    if word then
      return (word:find("^u") or written:find("unsigned")) and entry[2]:gsub("^i", "u") or entry[2]
    end
  end
end

---@param list string declarations between commas
---@param code string
---@return Declaration[]
local function declarations(list, code)
  local found = {}
  for written in list:gsub("%b<>", ""):gmatch("[^,]+") do
    written = written:gsub("%s+", " "):match("^ ?(.-) ?$")
    local plain = written:gsub("%s*=.*", ""):gsub("%s*%b[]", "")
    local before, name = plain:match("^(.-)([%a_][%w_]*)$")
    if written ~= "" and written ~= "void" then
      before, name = table.unpack((before or "") == "" and { plain, "argument_" .. #found + 1 } or { before, name })
      found[#found + 1] = {
        name = name, written = written, type = element_type(before, code), default = written:match("=%s*(.+)"),
        is_pointer = written:find("[*[]") ~= nil, is_const = before:match("^[^*]*"):find("%f[%w_]const%f[^%w_]") ~= nil,
        size = written:match("%[.*%]"),
      }
    end
  end
  return found
end

---@param name string
---@return boolean
local function is_built_in(name)
  for _, pattern in ipairs(BUILT_IN) do
    if name:find(pattern) then
      return true
    end
  end
  return false
end

-- A macro comes from outside if the file tests it, defines it only as a fallback, or uses it without defining it.
---@param found Signature
local function find_macros(found)
  local code, tested, defined, guards = found.code, {}, {}, {}
  for directive, rest in ("\n" .. code):gmatch("\n%s*#%s*(%a+)([^\n]*)") do
    local name, value = rest:match("^%s+([%w_]+)(.-)%s*$")
    if directive:find("if") and directive ~= "endif" then
      guards[#guards + (directive == "elif" and 0 or 1)] = rest
      for word in rest:gmatch("%f[%w_][%a_][%w_]*") do
        tested[word] = word ~= "defined" and (tested[word] or directive:find("def") and "defined" or "value") or nil
      end
    elseif directive == "endif" then
      guards[#guards] = nil
    elseif directive == "define" and name then
      local guard = guards[#guards] or ""
      local is_fallback = (guard:find("%f[%w_]" .. name .. "%f[^%w_]") or guard:find("kernel_tuner")) and
        value:find("^%s")
      defined[name] = is_fallback and value:match("%S.*") or false
      found.fixed[#found.fixed + 1] = not is_fallback and value:find("^%s+%d+$") and name or nil
    end
  end
  local seen, body = {}, code:gsub("#%s*include[^\n]*", "")
  local statements = code:gsub("#[^\n]*", ""):gsub("%f[%w]return%f[%W]", ""):gsub("%f[%w]else%f[%W]", "")
  for before, name in body:gmatch("([^%w_])([%a_][%w_]*)") do
    local looks_tunable = name:find("^%u[%u%d_]+$") or name:find("^%a+_size_[xyz]$") or name:find("loop_unroll_factor")
    if not seen[name] and not is_built_in(name) and defined[name] ~= false and not before:find("[.:]") then
      local is_declared = looks_tunable and not name:find("loop_unroll_factor") and
        (statements:find("[%w_][ \t]+" .. name .. "%f[^%w_]") or statements:find(name .. "%s*[(=][^=]"))
      if defined[name] or tested[name] == "value" or looks_tunable and not is_declared and not tested[name] then
        found.macros[#found.macros + 1] = { name = name, default = defined[name], is_switch = tested[name] == "value" }
      end
    end
    seen[name] = true
  end
end

-- How many elements an array has, as far as its sizes follow from the file's own constants.
---@param declared Declaration
---@param code string
---@return integer
function signature.count(declared, code)
  local known, count = {}, 1
  for name, value in (code:gsub("#%s*define%s+([%w_]+)", "%1 =")):gmatch("([%a_][%w_]*)%s*=([^;,\n]+)") do
    local is_known, number = pcall(translate.value, value:gsub("/", "//"), known)
    known[name] = known[name] or is_known and math.type(number) == "integer" and number or nil
  end
  for size in (declared.size or ""):gmatch("%[(.-)%]") do
    local is_known, number = pcall(translate.value, size:gsub("/", "//"), known)
    count = count * (is_known and math.type(number) == "integer" and number or 1)
  end
  return count
end

-- Of the kernel named `wanted`, or else of the first.
---@param text string
---@param wanted string
---@return Signature
function signature.read(text, wanted)
  local code = without_comments(text):gsub("\\\n", " "):gsub("__launch_bounds__%s*%b()", "")
  local kernels, chosen = {}, 1
  for start, name, list in code:gmatch("()__global__[^(;{]-([%a_][%w_]*)%s*(%b())%s*{") do
    local template = code:sub(1, math.tointeger(start)):match("template%s*<([^;{}]*)>[^;{}]*$")
    kernels[#kernels + 1] = { name = name, list = list:sub(2, -2), template = template or "" }
    chosen = name == wanted and #kernels or chosen
  end
  local kernel = table.remove(kernels, chosen) or check.fail("it defines no __global__ function")
  local found = { name = kernel.name, others = {}, constants = {}, macros = {}, fixed = {}, code = code,
                  parameters = declarations(kernel.list, code), template = declarations(kernel.template, code) }
  for i, other in ipairs(kernels) do
    found.others[i] = other.name
  end
  for written in code:gmatch("%f[%w_]__constant__([^;=]*);") do
    found.constants[#found.constants + 1] = declarations(written, code)[1]
  end
  find_macros(found)
  return found
end

return signature
