-- The names in a CUDA source that only its text has: templates that nothing instantiates, and macros that it expects
-- from outside. What they mean is for the compiler to say.
local declarations = {}

---@class TemplateParameter
---@field name string
---@field kind "type"|"bool"|"integer"|"value"|"other" a value has a named type, such as an enumeration
---@field type string what stands before its name
---@field default string?

---@class DeclaredKernel
---@field name string with its namespaces
---@field template TemplateParameter[]?
---@field parameters string[] their names
---@field pragmas string[] what follows "#pragma kernel" before it

---@class Macro
---@field name string
---@field fallback integer? what the source makes it if nothing else does
---@field compared integer[]? the numbers that #if compares it with, where #if tests its value
---@field is_asked_for boolean? #ifdef tests it

---@param text string
---@return string
local function without_comments(text)
  local parts, at = {}, 1
  while true do
    local start = text:find("[/\"']", at)
    parts[#parts + 1] = text:sub(at, (start or 0) - 1)
    if not start then
      return (table.concat(parts):gsub("\\\n", " "))
    end
    local comment = text:match("^//[^\n]*", start) or text:match("^/%*.-%*/", start)
    local kept = text:match('^"[^"\n]*"', start) or text:match("^'\\?.'", start) or text:sub(start, start)
    parts[#parts + 1], at = comment and " " or kept, start + #(comment or kept)
  end
end

---@param text string
---@return string of the same length
local function hollow(text)
  return text:sub(1, 1) .. (" "):rep(#text - 2) .. text:sub(-1)
end

-- At the commas that no brackets of any kind enclose.
---@param list string
---@return string[]
function declarations.split(list)
  local items, at = {}, 1
  local outer = list:gsub('%b""', hollow):gsub("%b()", hollow):gsub("%b{}", hollow):gsub("%b<>", hollow)
  for comma in (outer .. ","):gmatch("(),") do
    local item = list:sub(at, comma - 1):gsub("%s+", " "):match("^ ?(.-) ?$")
    items[#items + 1], at = item ~= "" and item or nil, comma + 1
  end
  return items
end

---@param text string?
---@return integer?
function declarations.integer(text)
  return math.tointeger(tonumber((text or ""):match("^[( ]*(%-?%d%w-)[uUlL]*[) ]*$") or ""))
end

---@param written string
---@return TemplateParameter?
local function template_parameter(written)
  local declared, default = written:match("^([^=]-) ?= ?(.*)$")
  local before, name = (declared or written):match("^(.-) ?([%a_][%w_]*)$")
  before = before and before:gsub("^const ", "")
  local kind = (not before or before:find("[<(*&]")) and "other" or
    (before == "" or before == "typename" or before == "class") and "type" or before == "bool" and "bool" or
    (before:find("int%d*_?t?$") or before:find("size_t$") or before:find("^unsigned") or before:find("long$") or
     before == "short" or before == "auto") and "integer" or "value"
  return not written:find("...", 1, true) and
    { name = name or written, kind = kind, type = before or "", default = default } or nil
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

-- Longer than any kernel's head.
local HEAD_BYTES = 16384

---@param head string from the end of the declaration before
---@return DeclaredKernel? unless it is no definition
local function read_head(head)
  local outer = head:gsub("%b()", hollow):match("^[^;{]*{")
  local name, first, last
  for word, open, close in (outer or ""):gmatch("([%a_][%w_]*)%s*()%(%s*()%)") do
    if not word:find("^__.*__$") and word ~= "noexcept" and word ~= "requires" then
      name, first, last = word, open + 1, close - 1
    end
  end
  if not name then
    return nil
  end
  local kernel = { name = name, parameters = {}, pragmas = {} }
  for i, written in ipairs(declarations.split(head:sub(first, last))) do
    kernel.parameters[i] = written ~= "void" and
      (written:gsub(" ?=.*", ""):gsub(" ?%b[]", ""):match("[%w_>][ *&]+([%a_][%w_]*)$") or "") or nil
  end
  local open, close = outer:match("%f[%w_]template%s*()%b<>()")
  kernel.template = open and {}
  for _, written in ipairs(open and declarations.split(head:sub(open + 1, close - 2)) or {}) do
    kernel.template[#kernel.template + 1] = template_parameter(written)
  end
  return kernel
end

---@param text string
---@return DeclaredKernel[]
function declarations.kernels(text)
  local code, kernels = "\n" .. without_comments(text), {}
  local statements = code:gsub("\n[ \t]*#[^\n]*", function(line) return "\n" .. (" "):rep(#line - 1) end)
    :gsub('"[^"\n]*"', hollow)
  for at in statements:gmatch("()%f[%w_]__global__%f[^%w_]") do
    local start = math.tointeger(at) or 1
    while start > 1 and not statements:find("^[;{}]", start - 1) do
      start = start - 1
    end
    local kernel = read_head(statements:sub(start, at + HEAD_BYTES))
    if kernel then
      kernel.name = namespaces_at(statements, start) .. kernel.name
      for _, pragma in code:sub(start, math.tointeger(at)):gmatch("#%s*pragma%s+kernel(_?%l*)%s+([^\n]*)") do
        kernel.pragmas[#kernel.pragmas + 1] = pragma
      end
    end
    kernels[#kernels + 1] = kernel
  end
  return kernels
end

-- The macros that conditions ask about and that the file mentions, in its order; and those that it sets to a number
-- whatever comes from outside.
---@param text string
---@param headers string
---@return Macro[], string[]
function declarations.macros(text, headers)
  local code, known, guards, fixed = without_comments(text), {}, {}, {}
  local before = without_comments(headers)
  for at, directive, rest in ("\n" .. before .. "\n" .. code):gmatch("\n[ \t]*()#%s*(%a+)([^\n]*)") do
    if directive:find("^if") or directive == "elif" then
      guards[math.max(#guards + (directive == "elif" and 0 or 1), 1)] = rest
      local asked = directive:find("def") and "defined " .. rest or rest
      for name in asked:gsub("defined[%s(]+([%w_]+)", "?%1"):gmatch("%f[?%w_](%??[%a_][%w_]*)") do
        local macro = known[name:match("[%w_]+")] or { name = name:match("[%w_]+") }
        known[macro.name] = macro
        macro.is_asked_for = macro.is_asked_for or name:find("^%?") ~= nil
        macro.compared = macro.compared or not name:find("^%?") and {} or nil
        for number in (macro.compared and rest or ""):gmatch("%f[%w_]" .. macro.name .. "%s*[=!]=%s*(%d+)") do
          macro.compared[#macro.compared + 1] = math.tointeger(tonumber(number))
        end
      end
    elseif directive == "endif" then
      guards[#guards] = nil
    elseif directive == "define" then
      local name, value = rest:match("^%s+([%w_]+)%s+(.-)%s*$")
      local guard, number = guards[#guards] or "", declarations.integer(value)
      if number and (guard:find("%f[%w_]" .. name .. "%f[^%w_]") or guard:find("kernel_tuner")) then
        known[name] = known[name] or { name = name }
        known[name].fallback = not name:find("_C?U?HP?P?_*$") and number or nil
      elseif number and at > #before + 1 then
        fixed[#fixed + 1] = name
      end
    end
  end
  local macros = {}
  for name in code:gmatch("%f[%w_]%a[%w_]*") do
    local macro = known[name] or
      known[name] == nil and name:find("loop_unroll_factor") and { name = name, fallback = 0 }
    macros[#macros + 1], known[name] = name ~= "kernel_tuner" and macro or nil, false
  end
  return macros, fixed
end

-- Whether a name stands where only a type can, as in "real *y" among parameters or "real sum =".
---@param text string
---@param name string
---@return boolean
function declarations.is_type(text, name)
  local word = "%f[%w_]" .. name
  local code = without_comments(text):gsub("\n[ \t]*#[^\n]*", "")
  return (code:find(word .. "%s+[%a_]") or code:find("__global__[^;{]-[(,t]%s*" .. word .. "%s*%*")) ~= nil
end

return declarations
