-- The tensors, sizes and arguments of a draft, from the compiler's description of the kernel.
local find_accesses = require "tuner.import.accesses"
local literals = require "tuner.import.literals"
local pragmas = require "tuner.import.pragmas"

local INTEGER_WORDS = { int = "", long = "", signed = "", unsigned = "" }

---@class KernelArguments the lists but the first hold lines of Lua
---@field dimensions string[]
---@field tensors string[]
---@field args string[]
---@field constants string[]

---@class ArgumentWriter: KernelArguments
---@field found Signature
---@field names table<string, boolean> of the tensors
---@field sizes string what a tensor's are guessed to be
---@field accesses table<string, Access>
---@field knows_accesses boolean
---@field has_output boolean?

---@param parameter table
---@return boolean
local function is_size(parameter)
  local member = #parameter.members == 1 and parameter.members[1]
  -- An enumeration has a name of its own.
  return member and member.name == parameter.name and member.bytes >= 4 and
    member.type:gsub("%a+", INTEGER_WORDS):find("^ *$") ~= nil
end

---@param self ArgumentWriter
---@param member table
---@param role string
---@param sizes string
---@return string its field of `t`
local function add_tensor(self, member, role, sizes)
  local name = (member.holder or member.name):gsub("^[^.]*%.", ""):gsub("[^%w_]+", "_"):gsub("_$", "")
  while self.names[name] do
    name = name .. "_"
  end
  self.names[name], self.has_output = true, self.has_output or role ~= "input"
  self.tensors[#self.tensors + 1] = ('      %s = %s("%s", %s), -- %s%s'):format(
    literals.key(name), role, member.element or "u8", sizes,
    member.element and "" or "TODO: the type of the elements of this ", member.type:gsub("%c", " "))
  return literals.field("t", name)
end

---@param self ArgumentWriter
---@param member table
---@return string
local function sizes_of(self, member)
  local owners, stated = {}, self.found.pragmas.buffers[member.name]
  for _, name in ipairs(self.dimensions) do
    owners[name] = "s"
  end
  local length = stated and pragmas.translate(stated, owners)
  if stated and not length then
    table.insert(self.found.pragmas.ignored, ("buffers(%s[%s])"):format(member.name, stated))
  end
  return (length or self.sizes) .. (member.count > 1 and ", " .. member.count or "")
end

---@param self ArgumentWriter
---@param member table
---@param position integer its parameter's
---@param is_inner boolean
---@return string
local function pointer_argument(self, member, position, is_inner)
  local access = self.accesses[("%d+%d"):format(position - 1, member.offset_bytes)]
  if member.type:find("%*.*%*") then
    local role = member.type:find("^const") and "input" or "inout"
    return ("pointers { %s }"):format(add_tensor(self, { name = member.name, type = member.type }, role, self.sizes))
  elseif not access and is_inner and self.knows_accesses then
    return "nullptr"
  end
  access = access or { reads = true, writes = not self.knows_accesses }
  local role = (member.is_const or not access.writes) and "input" or access.reads and "inout" or "output"
  return add_tensor(self, member, role, sizes_of(self, member))
end

---@param element string
---@param value string
---@return string
local function scalar(element, value)
  return element == "bool" and "false" or element == "i32" and value or ("%s(%s)"):format(element, value)
end

---@param self ArgumentWriter
---@param member table
---@param position integer
---@param is_inner boolean
---@return string
local function member_argument(self, member, position, is_inner)
  if member.is_pointer then
    return pointer_argument(self, member, position, is_inner)
  elseif member.type == "CUtensorMap" then
    local buffer = add_tensor(self, { name = member.name, type = "tensor map", element = "f32" }, "inout", "64, 64")
    table.insert(self.found.notes, ("the tensor map %s needs its type, sizes and box"):format(member.name))
    return ("tensor_map { buffer = %s, dims = { 64, 64 }, box = { 16, 16 } }"):format(buffer)
  elseif not member.element then
    table.insert(self.found.notes, ("a script cannot fill %s, a %s"):format(member.name, member.type))
  end
  return scalar(member.element or "i32", "1")
end

---@param self ArgumentWriter
---@param parameter table
---@param position integer
local function add_argument(self, parameter, position)
  local function add(indent, text, comment)
    self.args[#self.args + 1] = ("%s%s -- %s"):format(indent, text, comment:gsub("%c", " "))
  end
  local members = parameter.members
  if is_size(parameter) then
    add("        ", scalar(members[1].element, literals.field("s", parameter.name)) .. ",", parameter.name)
  elseif #members == 0 then
    add("        ", "{},", parameter.name)
  elseif #members == 1 and members[1].name == parameter.name then
    add("        ", member_argument(self, members[1], position, false) .. ",", parameter.name)
  else
    local pointers = {}
    for _, member in ipairs(members) do
      pointers[#pointers + 1] = member.is_pointer and member or nil
    end
    -- A view of one tensor, such as PyTorch's accessor, gives it its name.
    if #pointers == 1 then
      pointers[1].holder = parameter.name
    end
    add("        ", "{", parameter.name)
    for _, member in ipairs(members) do
      add("          ", member_argument(self, member, position, true) .. ",", member.name)
    end
    self.args[#self.args + 1] = "        },"
  end
end

---@param found Signature
---@param most_dimensions integer that a tensor is guessed to have
---@return KernelArguments
return function(found, most_dimensions)
  local self = { dimensions = {}, tensors = {}, args = {}, constants = {}, names = {}, found = found }
  local sizes, accesses, is_complete = {}, find_accesses(found.kernel.ptx or "")
  self.accesses, self.knows_accesses = accesses, is_complete and found.kernel.ptx ~= nil
  for _, parameter in ipairs(found.kernel.parameters) do
    self.dimensions[#self.dimensions + 1] = is_size(parameter) and parameter.name or nil
  end
  self.dimensions[1] = self.dimensions[1] or "n"
  for i = 1, math.min(#self.dimensions, most_dimensions) do
    sizes[i] = literals.field("s", self.dimensions[i])
  end
  self.sizes = table.concat(sizes, ", ")
  for position, parameter in ipairs(found.kernel.parameters) do
    add_argument(self, parameter, position)
  end
  for i, constant in ipairs(found.constants) do
    constant.name = constant.symbol:match("[%w_]*$")
    self.constants[i] = literals.key((constant.symbol:gsub("%(anonymous namespace%)::", ""))) .. " = " ..
      add_tensor(self, constant, "input", tostring(constant.count))
  end
  local ptx = found.kernel.ptx or ""
  if ptx:find("%stex%.") or ptx:find("%stld4%.") or ptx:find("%ssu[ls][dt]%.") then
    table.insert(found.notes, "the kernel uses a texture or surface object, which a script cannot make")
  end
  if not self.has_output then
    table.insert(found.notes, "the kernel was not seen to write any tensor, so `result` stands in for its output")
    add_tensor(self, { name = "result", type = "not an argument", element = "f32" }, "output", self.sizes)
  end
  return self
end
