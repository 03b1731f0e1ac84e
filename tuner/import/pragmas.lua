-- Kernel Launcher's "#pragma kernel" lines, which state a kernel's space and its launch.
local declarations = require "tuner.import.declarations"
local literals = require "tuner.import.literals"

local OPERATORS = { ["/"] = "//", ["!="] = "~=", ["!"] = "not ", ["&&"] = "and", ["||"] = "or" }
local WORDS = { div_ceil = "ceil_div", ceil = "math.ceil", floor = "math.floor", ["true"] = "true",
                ["false"] = "false" }
local LAUNCH_FIELDS = { block_size = "block", grid_size = "grid", problem_size = "problem_size",
                        grid_divisor = "grid_div", grid_divisors = "grid_div" }

local pragmas = {}

---@class Pragmas
---@field tuned { name: string, values: any[] }[] what is set has one value
---@field launch table<string, string[]> expressions, by the launch's field
---@field buffers table<string, string> their lengths
---@field restrictions string[]
---@field ignored string[]

---@param list string
---@return any[]?
local function values_of(list)
  local values = {}
  for i, text in ipairs(declarations.split(list)) do
    values[i] = declarations.integer(text) or text:match('^"(.*)"$') or text == "true"
    if not values[i] and text ~= "false" then
      return nil
    end
  end
  return values[1] ~= nil and values or nil
end

-- Comparisons would look like a template's brackets.
---@param list string
---@return string[]
local function expressions_of(list)
  local expressions = declarations.split((list:gsub("[<>]", { ["<"] = "\1", [">"] = "\2" })))
  for i, expression in ipairs(expressions) do
    expressions[i] = expression:gsub("[\1\2]", { ["\1"] = "<", ["\2"] = ">" })
  end
  return expressions
end

---@param lines string[]
---@return Pragmas
function pragmas.read(lines)
  local found = { tuned = {}, launch = {}, buffers = {}, restrictions = {}, ignored = {} }
  for directive, parentheses in table.concat(lines, " "):gmatch("([%w_]+)%s*(%b())") do
    local inside = parentheses:sub(2, -2)
    local name, list = inside:match("^%s*([%a_][%w_]*)%s*=(.*)")
    if (directive == "tune" or directive == "set") and list and values_of(list) then
      found.tuned[#found.tuned + 1] = { name = name, values = values_of(list) }
    elseif LAUNCH_FIELDS[directive] then
      found.launch[LAUNCH_FIELDS[directive]] = expressions_of(inside)
    elseif directive == "buffers" or directive == "buffer" then
      for buffer, length in inside:gmatch("([%w_]+)%s*(%b[])") do
        found.buffers[buffer] = length:sub(2, -2)
      end
    elseif directive == "restriction" then
      local more = expressions_of(inside)
      table.move(more, 1, #more, #found.restrictions + 1, found.restrictions)
    elseif directive ~= "tuning_key" then
      found.ignored[#found.ignored + 1] = directive .. parentheses
    end
  end
  return found
end

-- An expression in Lua, and the names that it uses; nothing if it has one that `owners` lacks, or is beyond arithmetic.
---@param expression string
---@param owners table<string, string> "p" or "s" for each name, or "" where it is a variable
---@return string?, string[]
function pragmas.translate(expression, owners)
  local is_known, names, seen = not expression:find("[^%w_%s()<>=!&|*/%%+,-]") and not expression:find("%-%-"), {}, {}
  local text = expression:gsub("%f[%w_][%a_][%w_]*", function(name)
    local owner = owners[name]
    is_known = is_known and (WORDS[name] or owner and (owner ~= "" or literals.is_name(name))) and true or false
    names[#names + 1], seen[name] = owner and not seen[name] and name or nil, true
    return owner and owner ~= "" and literals.field(owner, name) or not owner and WORDS[name] or nil
  end):gsub("[/!&|][=&|]?", function(operator)
    is_known = is_known and OPERATORS[operator] ~= nil
    return operator:find("^[&|]") and (" %s "):format(OPERATORS[operator]) or OPERATORS[operator]
  end):gsub("%s+", " ")
  return is_known and text or nil, names
end

return pragmas
