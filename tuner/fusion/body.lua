-- The statements of one generated kernel. A thread works on several elements at once, its lanes. Equal expressions
-- are computed once, unused ones are dropped, and lanes that are aligned neighbours in memory move as one vector.
local dialect = require "tuner.fusion.dialect"
local index = require "tuner.fusion.index"
local types = require "tuner.graph.types"

---Where a value's elements are; `offset` and `strides` count elements.
---@class Storage
---@field buffer LoweredBuffer
---@field offset integer
---@field shape integer[]
---@field strides integer[]
---@field variable? string in place of all that: the kernel's variable that holds it; %d stands for the lane

---@alias Lanes Index[][] the coordinates of each lane

---@class Body
---@field define Definer
---@field pointers { buffer: LoweredBuffer, offset: integer, name: string, written?: boolean }[]
---@field loads { storage: Storage, position: Index }[]
---@field stored table<string, boolean> the positions written, as text
---@field values table<Lanes, table<Node, { real: string, values: string[] }>> those that this scope has
---@field is_quick? boolean whether it is a functor whose Real is float
---@field largest_index integer
---@field aligned? { text: string, width: integer } a position that the kernel keeps to multiples of that width
---@field private widens boolean?
---@field private lines { name?: string, type?: string, text: string }[] statements, and expressions with their names
---@field private names table<string, string>
local Body = {}
Body.__index = Body

local VECTOR_WIDTHS = { 8, 4, 2 }

---@param widens? boolean whether values of wide types are computed in double, Real being float
---@return Body
function Body.new(widens)
  local body = setmetatable({ pointers = {}, loads = {}, stored = {}, largest_index = 0, lines = {}, names = {} }, Body)
  body.widens, body.values = widens, {}
  function body.define(type, expression)
    local key = type .. " " .. expression
    if not body.names[key] then
      local name = "v" .. #body.lines
      body.names[key] = name
      table.insert(body.lines, { name = name, type = type, text = expression })
    end
    return body.names[key]
  end
  return body
end

---The C type in which values of an element type are computed.
---@param type string
---@return string
function Body:real(type)
  return self.widens and types.is_wide(type) and "double" or "Real"
end

---@param format string
---@param ... any
function Body:statement(format, ...)
  table.insert(self.lines, { text = format:format(...) })
end

---Returns the statements so far, with the definitions that they need, and starts a new scope.
---@param indent string
---@return string
function Body:flush(indent)
  local needed, kept = {}, {}
  for i = #self.lines, 1, -1 do
    local line = self.lines[i]
    if not line.name or needed[line.name] then
      needed[i] = true
      for name in line.text:gmatch("%f[%w]v%d+") do needed[name] = true end
    end
  end
  for i, line in ipairs(self.lines) do
    if needed[i] then
      kept[#kept + 1] = not line.name and indent .. line.text or
        indent .. "const " .. line.type .. " " .. line.name .. " = " .. line.text .. ";"
    end
  end
  self.lines, self.names, self.values = {}, {}, {}
  return table.concat(kept, "\n")
end

---@param body Body
---@param storage Storage
---@return table
local function pointer_to(body, storage)
  for _, pointer in ipairs(body.pointers) do
    if pointer.buffer == storage.buffer and pointer.offset == storage.offset then return pointer end
  end
  body.largest_index = math.max(body.largest_index, storage.buffer.count)
  table.insert(body.pointers, { buffer = storage.buffer, offset = storage.offset, name = "p" .. #body.pointers })
  return body.pointers[#body.pointers]
end

---For each lane: its position, and the widest aligned vector round it whose every element is some lane's.
---@param body Body
---@param storage Storage
---@param lanes Lanes
---@return { position: Index, text: string, width: integer, first: integer }[]
local function accesses(body, storage, lanes)
  local list, present = {}, {}
  for lane, coordinates in ipairs(lanes) do
    local position = index.sum(coordinates, storage.strides)
    list[lane] = { position = position, text = index.text(position), width = 1, first = position.constant }
    present[list[lane].text] = true
  end
  for _, access in ipairs(list) do
    local position, alignment = access.position, storage.offset
    for _, term in ipairs(position.terms) do alignment = index.gcd(alignment, term.factor) end
    if body.aligned and body.aligned.text == index.text(position, 0) then
      alignment = index.gcd(storage.offset, body.aligned.width)
    end
    for _, width in ipairs(VECTOR_WIDTHS) do
      local first, whole = position.constant - position.constant % width, width <= #list and alignment % width == 0
      for constant = first, first + width - 1 do whole = whole and present[index.text(position, constant)] end
      if whole then
        access.width, access.first = width, first
        break
      end
    end
  end
  return list
end

---A functor takes bf16 values two to a word, which halves the instructions that convert them.
---@param body Body
---@param storage Storage
---@param width integer
---@return string type of a vector
---@return boolean in_pairs
local function pack_of(body, storage, width)
  if body.is_quick and storage.buffer.type == "bf16" then return ("Pack<unsigned, %d>"):format(width // 2), true end
  return ("Pack<%s, %d>"):format(dialect.types[storage.buffer.type].name, width), false
end

---@param storage Storage
---@param lanes Lanes
---@param real string the C type of the values
---@return string[] values
function Body:load(storage, lanes, real)
  if storage.variable then
    local values = {}
    for lane = 1, #lanes do values[lane] = self.define(real, storage.variable:format(lane - 1)) end
    return values
  end
  local element, pointer, values = dialect.types[storage.buffer.type], pointer_to(self, storage).name, {}
  for lane, access in ipairs(accesses(self, storage, lanes)) do
    local value = element.read:format(("%s[%s]"):format(pointer, access.text))
    if access.width > 1 then
      local pack, in_pairs = pack_of(self, storage, access.width)
      local address = ("*(const %s *)&%s[%s]"):format(pack, pointer, index.text(access.position, access.first))
      local vector, place = self.define(pack, address), access.position.constant - access.first
      value = in_pairs and ("from_bf16_pair(%s.at[%d], %d)"):format(vector, place // 2, place % 2) or
        element.read:format(("%s.at[%d]"):format(vector, place))
    end
    values[lane] = self.define(real, ("%s(%s)"):format(real, value))
    table.insert(self.loads, { storage = storage, position = access.position })
  end
  return values
end

---One element, for a statement that changes it.
---@param storage Storage
---@param at Index[]
---@return string
function Body:element(storage, at)
  local pointer = pointer_to(self, storage)
  pointer.written = true
  return ("%s[%s]"):format(pointer.name, index.text(index.sum(at, storage.strides)))
end

---@param storage Storage
---@param lanes Lanes
---@param values string[]
function Body:store(storage, lanes, values)
  local element, pointer = dialect.types[storage.buffer.type], pointer_to(self, storage)
  local list, value_at = accesses(self, storage, lanes), {}
  pointer.written = true
  for lane, access in ipairs(list) do
    value_at[access.text], self.stored[access.text] = values[lane], true
  end
  for _, access in ipairs(list) do
    if access.width == 1 then
      self:statement("%s[%s] = %s;", pointer.name, access.text, element.write:format(value_at[access.text]))
    elseif access.first == access.position.constant then
      local items, pack, in_pairs = {}, pack_of(self, storage, access.width)
      local function value(i) return value_at[index.text(access.position, access.first + i - 1)] end
      for i = 1, in_pairs and access.width // 2 or access.width do
        items[i] = in_pairs and ("to_bf16_pair(%s, %s)"):format(value(2 * i - 1), value(2 * i)) or
          element.write:format(value(i))
      end
      self:statement("*(%s *)&%s[%s] = %s{{%s}};", pack, pointer.name, access.text, pack, table.concat(items, ", "))
    end
  end
end

return Body
