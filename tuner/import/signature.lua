-- What can be read off a CUDA source without compiling it: its kernels' parameters, the macros that it expects from
-- outside, and its constant memory. It is a guess, for a person to check.
local check = require "tuner.base.check"
local translate = require "tuner.import.python.translate"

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
---@field lanes integer? of a vector type such as float4
---@field symbol string? a constant's name with its namespaces
---@field is_pointer boolean
---@field is_const boolean
---@field size string? what stands in its brackets
---@field default string?

---@class Signature
---@field name string with its namespaces
---@field others string[] the file's other kernels
---@field parameters Declaration[]
---@field template Declaration[]
---@field constants Declaration[]
---@field macros { name: string, default: string?, is_switch: boolean }[]
---@field fixed string[] macros that the file sets whatever comes from outside
---@field code string without comments and strings
---@field all string the same, after that of its headers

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
---@param code string where a typedef, a macro or a template's default may be
---@return string? type
---@return integer? lanes
local function element_type(written, code)
  for word in written:gmatch("[%a_][%w_]*") do
    written = written .. " " .. (code:match("typedef%s+([%w_ ]-)%s+" .. word .. "%s*;") or
      code:match("using%s+" .. word .. "%s*=([%w_ ]+);") or code:match("#%s*define%s+" .. word .. "[ \t]([%w_ ]+)") or
      code:match("typename%s+" .. word .. "%s*=([%w_ ]+)") or "")
  end
  for _, entry in ipairs(TYPES) do
    local word = written:match("%f[%w]" .. entry[1] .. "%d*%f[%W]")
    if word then
      return (word:find("^u") or written:find("unsigned")) and entry[2]:gsub("^i", "u") or entry[2],
        math.tointeger(word:match(entry[1] .. "([2-4])$"))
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
      local element, lanes = element_type(before, code)
      found[#found + 1] = {
        name = name, written = written, type = element, lanes = lanes, default = written:match("=%s*(.+)"),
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
---@param headers string
local function find_macros(found, headers)
  local code, tested, defined, guards = headers .. "\n" .. found.code, {}, {}, {}
  for at, directive, rest in ("\n" .. code):gmatch("\n%s*()#%s*(%a+)([^\n]*)") do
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
      found.fixed[#found.fixed + 1] = not is_fallback and value:find("^%s+%d+$") and at > #headers and name or nil
    end
  end
  for members in code:gmatch("%f[%w_]enum%f[^%w_][^;{}()]*(%b{})") do
    for name in members:gmatch("[{,]%s*([%a_][%w_]*)") do
      defined[name] = false
    end
  end
  local seen, body = {}, found.code:gsub("#%s*include[^\n]*", "")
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
  local known, count = {}, declared.lanes or 1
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

-- The named namespaces that are open at a place, as a prefix.
---@param code string
---@param place integer
---@return string
local function namespaces_at(code, place)
  local prefix = ""
  for name, start in code:sub(1, place):gmatch("%f[%w_]namespace%s+([%w_:]+)%s*(){") do
    if (code:match("^%b{}()", math.tointeger(start)) or 0) > place then
      prefix = prefix .. name .. "::"
    end
  end
  return prefix
end

-- Those with initial values are left out, since they need no filling.
---@param code string
---@return Declaration[]
local function find_constants(code)
  local constants = {}
  for start, written in code:gmatch("()%f[%w_]__constant__([^;=]*);") do
    local listed = declarations(written, code)
    for i, declared in ipairs(listed) do
      if i > 1 then
        declared.name, declared.type, declared.lanes = declared.written:match("[%w_]+"), listed[1].type, listed[1].lanes
      end
      declared.symbol = declared.name and namespaces_at(code, math.tointeger(start) or 0) .. declared.name
      constants[#constants + 1] = declared.name and declared
    end
  end
  return constants
end

---@param text string
---@return string
local function plain_code(text)
  return (without_comments(text):gsub("\\\n", " "):gsub("__launch_bounds__%s*%b()", ""))
end

-- Of the kernel named `wanted`, or else of the first.
---@param text string
---@param included string the text of its headers
---@param wanted string
---@return Signature
function signature.read(text, included, wanted)
  local code, headers = plain_code(text), plain_code(included)
  local kernels, chosen, all = {}, 1, headers .. "\n" .. code
  for start, name, list in code:gmatch("()__global__[^(;{]-([%a_][%w_]*)%s*(%b())%s*{") do
    local template = code:sub(1, math.tointeger(start)):match("template%s*<([^;{}]*)>[^;{}]*$")
    kernels[#kernels + 1] = { name = name, start = start, list = list:sub(2, -2), template = template or "" }
    chosen = name == wanted and #kernels or chosen
  end
  local kernel = table.remove(kernels, chosen) or check.fail("it defines no __global__ function")
  local found = { name = namespaces_at(code, kernel.start) .. kernel.name, others = {}, macros = {}, fixed = {},
                  code = code, all = all, constants = find_constants(all),
                  parameters = declarations(kernel.list, all), template = declarations(kernel.template, all) }
  for i, other in ipairs(kernels) do
    found.others[i] = other.name
  end
  find_macros(found, headers)
  return found
end

return signature
