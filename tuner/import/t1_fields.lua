-- Reading the objects of a T1 file. Every field that no one asked for is remembered, so that it can be named.
local check = require "tuner.base.check"

---@class T1Import what is learnt while one file is read
---@field route string from the script's folder to the file's
---@field notes string[]
---@field obstacles string[] why the kernel cannot run
---@field objects T1Object[]
---@field generated_count integer? of the elements that Generator fills give
---@field parameters T1Parameter[]
---@field values table<string, any[]> each parameter's, by its name

---@class T1Object
---@field import T1Import
---@field place string
---@field unread table<string, any>
local methods = {}

local fields = {}

---@param import T1Import
---@param value any
---@param place string
---@return T1Object
function fields.open(import, value, place)
  if type(value) ~= "table" or value[1] ~= nil then
    check.fail("%s must be a JSON object", place == "" and "a T1 file" or place)
  end
  local object = setmetatable({ import = import, place = place, unread = value }, { __index = methods })
  import.objects[#import.objects + 1] = object
  return object
end

---@param key string
---@return string
function methods:name_of(key)
  return self.place == "" and key or self.place .. "." .. key
end

-- The number that `value` spells, if it is text that does; otherwise `value`.
---@param value any
---@return any
function fields.unquoted(value)
  local number = type(value) == "string" and tonumber(value)
  return number and (math.tointeger(number) or number) or value
end

-- Null is the same as absent. Published files often write a number as text.
---@param key string
---@param expected string?
---@return any
function methods:optional(key, expected)
  local value = self.unread[key]
  self.unread[key] = nil
  if expected == "number" then
    value = value == true and 1 or fields.unquoted(value)
  end
  return expected and check.optional(value or nil, expected, self:name_of(key)) or not expected and value or nil
end

---@param key string
---@param expected string?
---@return any
function methods:required(key, expected)
  return self:optional(key, expected) or check.fail("%s is missing", self:name_of(key))
end

---@param key string
---@return T1Object
function methods:object(key)
  return fields.open(self.import, self:optional(key) or {}, self:name_of(key))
end

-- A list of objects; one object alone is a list of one.
---@param key string
---@return T1Object[]
function methods:list(key)
  local given, objects = self:optional(key, "table") or {}, {}
  for i, item in ipairs(given[1] == nil and next(given) and { given } or given) do
    objects[i] = fields.open(self.import, item, ("%s[%d]"):format(self:name_of(key), i - 1))
  end
  return objects
end

-- Calls `step` on a Python expression, naming the expression in any error.
---@param place string
---@param step fun(source: string, ...): any, any
---@param source string|number
---@param ... any
---@return any, any
function fields.python(place, step, source, ...)
  local done, result, more = pcall(step, tostring(source), ...)
  if not done then
    check.fail("%s, \"%s\": %s", place, tostring(source):sub(1, 200), tostring(result):gsub("^[^\n]-:%d+: ", ""))
  end
  return result, more
end

---@param import T1Import
---@param format string
---@param ... any
function fields.note(import, format, ...)
  import.notes[#import.notes + 1] = format:format(...)
end

---@param import T1Import
---@param format string
---@param ... any
function fields.obstruct(import, format, ...)
  import.obstacles[#import.obstacles + 1] = format:format(...)
end

-- A file that the T1 file names, as the script must name it.
---@param import T1Import
---@param path string
---@return string
function fields.path(import, path)
  return path:find("^/") and path or import.route .. path
end

---@param import T1Import
function fields.note_unread(import)
  local names, seen = {}, {}
  for _, object in ipairs(import.objects) do
    for _, key in ipairs(check.sorted_keys(object.unread)) do
      local name = object:name_of(key):gsub("%[%d+%]", "")
      names[#names + 1] = object.unread[key] and not seen[name] and name or nil
      seen[name] = seen[name] or object.unread[key]
    end
  end
  if #names > 0 then
    fields.note(import, "not used: %s", table.concat(names, ", "))
  end
end

return fields
