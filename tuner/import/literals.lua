-- Writing Lua source: whatever a name or a string holds, it stays text.
local check = require "tuner.base.check"
local native = require "native"

local WIDTH = 120
local RESERVED = {}
for word in ([[and break do else elseif end false for function goto if in local nil not or repeat return then true until
  while]]):gmatch("%a+") do
  RESERVED[word] = true
end

local literals = {}

---@param name string
---@return boolean
function literals.is_name(name)
  return name:find("^[%a_][%w_]*$") ~= nil and not RESERVED[name]
end

---@param value any a number, a boolean, a string, or a list of such
---@return string
function literals.value(value)
  if type(value) == "table" then
    local texts = {}
    for i, item in ipairs(value) do
      texts[i] = literals.value(item)
    end
    return #texts == 0 and "{}" or "{ " .. table.concat(texts, ", ") .. " }"
  elseif type(value) == "string" then
    return (("%q"):format(value):gsub("\\\n", "\\n"))
  elseif math.type(value) == "float" then
    local digits = native.number_text(check.finite(value, "a number"))
    return digits:find("[.e]") and digits or digits .. ".0"
  end
  return tostring(value)
end

-- The key of a table constructor.
---@param name string
---@return string
function literals.key(name)
  return literals.is_name(name) and name or "[" .. literals.value(name) .. "]"
end

---@param owner string
---@param name string
---@return string
function literals.field(owner, name)
  return owner .. (literals.is_name(name) and "." or "") .. literals.key(name)
end

-- Joins `words` with spaces into lines that start with `first`, then with `rest`.
---@param first string
---@param rest string
---@param words string[]
---@return string
local function wrapped(first, rest, words)
  local lines = { first .. (words[1] or "") }
  for i = 2, #words do
    if #lines[#lines] + 1 + #words[i] > WIDTH then
      lines[#lines + 1] = rest .. words[i]
    else
      lines[#lines] = lines[#lines] .. " " .. words[i]
    end
  end
  return table.concat(lines, "\n")
end

---@param indent string
---@param text string
---@return string
function literals.comment(indent, text)
  local words = {}
  for word in text:gmatch("[^%s%c]+") do
    words[#words + 1] = word
  end
  return wrapped(indent .. "-- ", indent .. "-- ", words)
end

-- The field `key = { items },` of a table constructor. The items are Lua already.
---@param indent string
---@param key string
---@param items string[]
---@return string
function literals.list_field(indent, key, items)
  local words = { literals.key(key) .. " = {" }
  for i, item in ipairs(items) do
    words[i + 1] = item .. (i < #items and "," or " },")
  end
  return wrapped(indent, indent .. "  ", words) .. (#items == 0 and "}," or "")
end

-- The field `key = { values },`.
---@param indent string
---@param key string
---@param values any[]
---@return string
function literals.values_field(indent, key, values)
  local items = {}
  for i, value in ipairs(values) do
    items[i] = literals.value(value)
  end
  return literals.list_field(indent, key, items)
end

-- The lines of a script, among which `false` stands for none and a list for its own lines.
---@param lines any[]
---@return string
function literals.lines(lines)
  local texts = {}
  for _, line in ipairs(lines) do
    local text = type(line) == "table" and literals.lines(line) or line and line .. "\n"
    texts[#texts + 1] = text or nil
  end
  return table.concat(texts)
end

return literals
