-- Checks on what scripts pass in. A message raised here gets the script's file and line from the host.
local native = require "native"

local check = {}

---@param format string
---@param ... any
---@return any never
function check.fail(format, ...)
  error(format:format(...), 0)
end

-- For faults found after the script's function has returned, when its frame is gone.
---@param culprit function
---@param format string
---@param ... any
function check.fail_at(culprit, format, ...)
  error(native.defined_at(culprit) .. format:format(...), 0)
end

-- Calls `step`, blaming its errors on the script's function that returned the bad value.
---@param culprit function
---@param step function
---@param ... any
---@return any
function check.blaming(culprit, step, ...)
  local ok, result = pcall(step, ...)
  if ok then
    return result
  end
  if type(result) == "string" and not result:find("^[^\n]-:%d+: ") and result ~= "not enough memory" then
    check.fail_at(culprit, "%s", result)
  end
  error(result, 0)
end

---@param value any
---@return string
function check.show(value)
  if type(value) == "string" then
    return ("%q"):format(value)
  end
  return (type(value) == "table" or type(value) == "function") and "a " .. type(value) or tostring(value)
end

---@param left any
---@param right any
---@return boolean
function check.key_order(left, right)
  if type(left) ~= type(right) then
    return type(left) < type(right)
  end
  if type(left) == "number" or type(left) == "string" then
    return left < right
  end
  return tostring(left) < tostring(right)
end

-- Lua's own table order changes from run to run.
---@param map table
---@return any[]
function check.sorted_keys(map)
  local keys = {}
  for key in next, map do
    keys[#keys + 1] = key
  end
  table.sort(keys, check.key_order)
  return keys
end

---@param name any
---@param known table a list of names, or a table whose keys are the names
---@param what string
---@return any never
function check.unknown(name, known, what)
  local names = {}
  for i, known_name in ipairs(#known > 0 and known or check.sorted_keys(known)) do
    names[i] = tostring(known_name)
  end
  local hint = native.suggestion(tostring(name), names)
  if hint == "" and #names > 0 and #names <= 20 then
    hint = "; known: " .. table.concat(names, ", ")
  end
  return check.fail("unknown %s '%s'%s", what, tostring(name), hint)
end

---@generic T
---@param value T
---@param expected string
---@param what string
---@return T
function check.type(value, expected, what)
  if type(value) ~= expected then
    check.fail("%s must be a %s, not %s", what, expected, check.show(value))
  end
  return value
end

-- Other bytes would not come back from a result file as they were.
---@param text string
---@param what string
---@return string
function check.storable(text, what)
  if not utf8.len(text) or text:find("\0", 1, true) then
    check.fail("%s must be UTF-8, with no zero byte; is the script saved in another encoding?", what)
  end
  return text
end

---@generic T
---@param value T
---@param expected string
---@param what string
---@return T
function check.optional(value, expected, what)
  if value ~= nil then
    check.type(value, expected, what)
  end
  return value
end

---@param given any
---@param known string[]
---@param what string
---@return table
function check.fields(given, known, what)
  for _, key in ipairs(check.sorted_keys(check.type(given, "table", what))) do
    local found = false
    for _, name in ipairs(known) do
      found = found or name == key
    end
    if not found then
      check.unknown(key, known, what .. " field")
    end
  end
  return given
end

-- A list with no holes: `{ a, nil, b }` usually hides a misspelt name.
---@param list any
---@param what string
---@return any[]
function check.list(list, what)
  local count = 0
  for _ in next, check.type(list, "table", what) do
    count = count + 1
  end
  for i = 1, count do
    if rawget(list, i) == nil then
      check.fail("%s must be a plain list, but its element %d is nil", what, i)
    end
  end
  return list
end

---@param list any
---@param what string
---@return string[]
function check.strings(list, what)
  for _, item in ipairs(check.list(list or {}, what)) do
    check.type(item, "string", "each of " .. what)
  end
  return list or {}
end

-- The sorted keys of a table whose keys are all names.
---@param map any
---@param what string
---@return string[]
function check.names(map, what)
  local names = check.sorted_keys(check.type(map, "table", what))
  for _, name in ipairs(names) do
    if type(name) ~= "string" or name == "" then
      check.fail("each entry of %s needs a name, as in { name = ... }", what)
    end
  end
  return names
end

-- The largest whole number that a result file holds exactly.
check.largest = 1 << 53

---@param value any
---@param what string
---@param least integer?
---@return integer
function check.whole(value, what, least)
  if type(value) == "userdata" then -- a size being traced for an export
    return value:within(least)
  end
  local whole = type(value) == "number" and math.tointeger(value)
  if not whole then
    check.fail("%s must be a whole number, not %s%s", what, check.show(value),
               type(value) == "number" and "; divide with // or ceil_div" or "")
  end
  if whole < (least or -check.largest) or whole > check.largest then
    check.fail("%s must be from %s to 2^53, not %d", what, least or "-2^53", whole)
  end
  return whole
end

---@param value any
---@param what string
---@return number
function check.finite(value, what)
  if type(value) ~= "number" or value ~= value or math.abs(value) == math.huge then
    check.fail("%s must be a finite number, not %s", what, check.show(value))
  end
  return value
end

---@generic T
---@param value T
---@param choices T[]
---@param what string
---@return T
function check.choice(value, choices, what)
  for _, choice in ipairs(choices) do
    if choice == value then
      return choice
    end
  end
  return check.unknown(value, choices, what)
end

-- A copy in which reading a name that is not there is an error.
---@param map table
---@param what string
---@return table
function check.strict(map, what)
  local copy = {}
  for key, value in next, map do
    copy[key] = value
  end
  return setmetatable(copy, {
    __index = function(_, name) check.unknown(name, map, what) end,
    __metatable = false,
  })
end

local classes = setmetatable({}, { __mode = "k" })

-- What check.class was told of the value's kind, if it has one.
---@param value any
---@return string?
function check.class_of(value)
  return classes[value]
end

-- A kind of object that scripts can hold but not forge. Returns its constructor and its test.
---@param what string
---@param methods table<string, function>?
---@return fun(fields: table): table
---@return fun(value: any): boolean
function check.class(what, methods)
  local meta = { __index = methods, __name = what, __metatable = false }
  local function new(fields)
    classes[fields] = what
    return setmetatable(fields, meta)
  end
  return new, function(value) return classes[value] == what end
end

return check
