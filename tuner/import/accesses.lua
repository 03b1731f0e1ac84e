-- Which of a kernel's pointers it reads and writes through, by following them from the parameters in its PTX.

local CARRIERS = { mov = true, cvta = true, add = true, sub = true, mad = true, selp = true,
                   ["and"] = true, ["or"] = true }

---@class Access
---@field reads boolean?
---@field writes boolean?

---@class Instruction
---@field opcode string
---@field operands string

---@param ptx string
---@return Instruction[]
local function instructions_of(ptx)
  local list = {}
  for statement in ptx:gsub("//[^\n]*", ""):gmatch("[^;]+") do
    local opcode, operands = statement:gsub("%$[%w_]+:", ""):gsub("@%S+", ""):match("^[%s{}]*(%l[%w_.:]*)%s+(.*)")
    list[#list + 1] = opcode and { opcode = opcode, operands = operands }
  end
  return list
end

-- A large struct is read through a register that holds its address. Rewrites those loads to name the parameter.
---@param instructions Instruction[]
---@return boolean whether such addresses have no other use
local function resolve_parameters(instructions)
  local addresses, is_complete = {}, true
  for _, it in ipairs(instructions) do
    local target, source, step = it.operands:match("^(%%[%w_]+),%s*([%%%w_$]+),?%s*(%d*)%s*$")
    local parameter, base = source and source:match("_param_(%d+)$"), addresses[source or ""]
    if (parameter or base) and (it.opcode:find("^mov") or it.opcode:find("^add") and step ~= "") then
      addresses[target] = { parameter = parameter or base.parameter,
                            offset = (base and base.offset or 0) + (tonumber(step) or 0) }
    else
      it.operands = it.operands:gsub("%[(%%[%w_]+)%+?(%d*)%]", function(register, offset)
        local address = it.opcode:find("^ld%.param") and addresses[register]
        return address and ("[_param_%s+%d]"):format(address.parameter, address.offset + (tonumber(offset) or 0))
      end)
      for register in it.operands:gmatch("%%[%w_]+") do
        is_complete = is_complete and not addresses[register]
      end
    end
  end
  return is_complete
end

-- For each register, the set of the places that its value may derive from. A place is "PARAMETER+OFFSET".
---@param instructions Instruction[]
---@return table<string, table<string, boolean>>
local function follow(instructions)
  local origins, changed = {}, true
  local function add(register, place)
    origins[register] = origins[register] or {}
    changed, origins[register][place] = changed or not origins[register][place], true
  end
  while changed do
    changed = false
    for _, it in ipairs(instructions) do
      local targets, parameter, offset = it.operands:match("^(.*),%s*%[[%w_$]*_param_(%d+)%+?(%d*)%]")
      if targets and it.opcode:find("^ld%.param.*64$") then
        offset = tonumber(offset) or 0
        for register in targets:gmatch("%%[%w_]+") do
          add(register, parameter .. "+" .. offset)
          offset = offset + 8
        end
      elseif CARRIERS[it.opcode:match("%l+")] and it.opcode:find("64$") or it.opcode:find("^mad%.wide") then
        local target, sources = it.operands:match("^([^,]*),(.*)")
        for register in (sources or ""):gmatch("%%[%w_]+") do
          for place in pairs(origins[register] or {}) do
            add(target, place)
          end
        end
      end
    end
  end
  return origins
end

-- A pointer that is stored, or passed to a function, counts as both read and written. The second result is false where
-- a parameter is read in a way that was not followed, so that a pointer with no access may have some.
---@param ptx string of one kernel
---@return table<string, Access> by "PARAMETER+OFFSET", both from 0
---@return boolean
return function(ptx)
  local instructions, accesses = instructions_of(ptx), {}
  local is_complete = resolve_parameters(instructions)
  local origins = follow(instructions)
  local function note(text, reads, writes)
    for register in (text or ""):gmatch("%%[%w_]+") do
      for place in pairs(origins[register] or {}) do
        local known = accesses[place] or {}
        accesses[place] = { reads = known.reads or reads, writes = known.writes or writes }
      end
    end
  end
  for _, it in ipairs(instructions) do
    local family, address, rest = it.opcode:match("%l+"), it.operands:match("(%b[])(.*)")
    if family == "cp" then
      note(address, it.opcode:find("^cp%.reduce") ~= nil, not it.opcode:find("prefetch"))
      note(rest, true, false)
    elseif family == "st" or it.opcode:find("^wmma%.store") then
      note(address, false, true)
      note(family == "st" and rest or nil, true, true)
    elseif address then
      note(address, true, family == "atom" or family == "red")
    end
  end
  return accesses, is_complete
end
