-- Runs a script a second time, in a world where its functions can be given symbols in place of sizes.
local native = require "native"
local sandbox = require "tuner.script.api.sandbox"
local symbols = require "tuner.script.tracing.symbols"

-- Lua asks no metamethod when a symbol meets a number in ==. So `a == b` is loaded as `a | BOX == BOX | b`: the bar
-- binds just tighter than ==, and both sides arrive boxed at one __eq.
local BOX = "TUNEFORK_BOX"

---@param text string
---@param at integer
---@return integer after the comment or string that starts at `at`, or else after that character
local function skip_prose(text, at)
  local level, quote = text:match("^%-%-%[(=*)%[", at) or text:match("^%[(=*)%[", at), text:match("^[\"']", at)
  if level then
    return (select(2, text:find("]" .. level .. "]", at, true)) or #text) + 1
  elseif text:find("^%-%-", at) then
    return text:find("\n", at, true) or #text + 1
  elseif quote then
    repeat
      at = text:find("[\\" .. quote .. "]", at + (text:sub(at, at) == "\\" and 2 or 1)) or #text + 1
    until text:sub(at, at) ~= "\\"
  end
  return at + 1
end

---@param text string
---@return string
local function box_equalities(text)
  local pieces, copied, at = {}, 1, 1
  while at <= #text do
    if text:find("^[=~]=", at) then
      pieces[#pieces + 1] = ("%s|%s %s %s|"):format(text:sub(copied, at - 1), BOX, text:sub(at, at + 1), BOX)
      copied, at = at + 2, at + 2
    else
      at = text:find("[=~\"'%[%-]", skip_prose(text, at)) or #text + 1
    end
  end
  return table.concat(pieces) .. text:sub(copied)
end

local box_meta = {}
local box = setmetatable({}, box_meta)

---@param left any
---@param right any
---@return table
function box_meta.__bor(left, right)
  if rawequal(right, box) then
    return setmetatable({ value = left }, box_meta)
  elseif rawequal(left, box) then
    return setmetatable({ value = right }, box_meta)
  end
  return setmetatable({ value = left.value | right }, box_meta)
end

---@param value any
---@return string
local function type_of(value)
  return symbols.is_symbol(value) and "number" or type(value)
end

---@param left_box table
---@param right_box table
---@return boolean
function box_meta.__eq(left_box, right_box)
  local left, right = left_box.value, right_box.value
  if (symbols.is_symbol(left) or symbols.is_symbol(right)) and type_of(left) == type_of(right) then
    return symbols.compare("eq", left, right)
  end
  return left == right
end

---@param library table the script's own copy of `math`
local function follow_math(library)
  for name, operation in next, math do
    if type(operation) == "function" then
      library[name] = function(...) return symbols.unfollowed(operation, ...) end
    end
  end
  library.type = function(value) return math.type(symbols.sample(value)) end
  for _, op in ipairs { "min", "max" } do
    library[op] = function(result, ...)
      for _, value in ipairs { ... } do
        result = symbols.apply(op, result, value)
      end
      return result
    end
  end
end

---@return Task
return function()
  local globals = sandbox.globals(box_equalities)
  globals[BOX], globals.type = box, type_of
  follow_math(globals.math)
  -- How inputs are drawn has no bearing on a plan.
  for _, name in ipairs { "normal", "uniform", "integers", "constant" } do
    local draw = globals[name]
    globals[name] = function(a, b) return draw(symbols.sample(a), symbols.sample(b)) end
  end
  return native.load_main(globals, box_equalities)()
end
