-- Drafts a script for a kernel that exists. What the source cannot tell is a guess marked TODO, and the draft has no
-- reference, so it can be checked and compiled but not tuned until a person has been through it.
local elements = require "tuner.script.api.elements"
local literals = require "tuner.import.literals"
local signature = require "tuner.import.signature"

-- A million elements in all, by how many dimensions the kernel has.
local SIDES = { 1 << 20, 1 << 10, 1 << 7 }

---@class KernelDraft each list holds Lua text
---@field dimensions string[]
---@field tensors string[]
---@field args string[]
---@field constants string[]
---@field params string[]
---@field default string[]
---@field block string[]

---@param name string
---@return integer? axis
local function block_axis(name)
  local lower = name:lower()
  local is_block = lower:find("^block_?size") or lower:find("^block_?dim") or lower:find("^block_?[xyz]?$") or
    lower:find("threads")
  return is_block and (lower:find("y$") and 2 or lower:find("z$") and 3 or 1) or nil
end

---@param name string
---@param default string?
---@param is_switch boolean
---@param is_flat boolean
---@return any[], any
local function guess_values(name, default, is_switch, is_flat)
  local number, axis = math.tointeger(tonumber((default or ""):match("^[( ]*(%-?%d%w-)[uUlL]*[) ]*$") or "")),
    block_axis(name)
  if default and not number then
    return { default }, default
  end
  local values = axis == 1 and (is_flat and { 64, 128, 256, 512 } or { 16, 32, 64 }) or axis and { 1, 2, 4, 8 } or
    name:find("loop_unroll_factor") and { 0, 1, 2, 4 } or (number or 0) > 4 and { number // 2, 2 * number } or
    is_switch and { 0, 1 } or { 1, 2, 4 }
  for _, value in ipairs(values) do
    if value == number then
      return values, number
    end
  end
  values[#values + 1] = number
  table.sort(values)
  return values, number
end

---@param draft KernelDraft
---@param found Signature
---@return string kernel its name, with any template arguments
local function add_parameters(draft, found)
  local is_flat, template = not found.code:find("threadIdx%s*%.%s*y"), {}
  local function add(name, values, default)
    draft.params[#draft.params + 1] = literals.values_field("    ", name, values)
    draft.default[#draft.default + 1] = default and literals.key(name) .. " = " .. literals.value(default)
    if block_axis(name) then
      draft.block[block_axis(name)] = literals.field("p", name)
    end
  end
  for i, parameter in ipairs(found.template) do
    template[i] = parameter.type and parameter.name or parameter.default or "float"
    if parameter.written:find("^bool") then
      add(parameter.name, { false, true })
    elseif parameter.type then
      add(parameter.name, guess_values(parameter.name, parameter.default, false, is_flat))
    end
  end
  for _, macro in ipairs(found.macros) do
    add(macro.name, guess_values(macro.name, macro.default, macro.is_switch, is_flat))
  end
  for axis = 1, is_flat and 1 or 2 do
    if not draft.block[axis] then
      local name = axis == 1 and "block_size_x" or "block_size_y"
      add(name, guess_values(name, nil, false, is_flat))
    end
  end
  draft.block[2] = draft.block[2] or draft.block[3] and "1"
  return found.name .. (#template > 0 and "<" .. table.concat(template, ", ") .. ">" or "")
end

---@param parameter Declaration
---@return boolean
local function is_size(parameter)
  return not parameter.is_pointer and parameter.type ~= nil and not elements.is_float(parameter.type) and
    elements.bytes(parameter.type) >= 4
end

---@param draft KernelDraft
---@param declared Declaration
---@param role string
---@param size string
local function add_tensor(draft, declared, role, size)
  draft.tensors[#draft.tensors + 1] = ('      %s = %s("%s", %s), -- %s'):format(
    literals.key(declared.name), role, declared.type or "f32", size, declared.written)
end

---@param draft KernelDraft
---@param found Signature
local function add_arguments(draft, found)
  local sizes, pointers, roles, has_output, last_writable = {}, {}, {}, false, nil
  for _, parameter in ipairs(found.parameters) do
    draft.dimensions[#draft.dimensions + 1] = is_size(parameter) and parameter.name or nil
    pointers[#pointers + 1] = parameter.is_pointer and parameter or nil
  end
  draft.dimensions[1] = draft.dimensions[1] or "n"
  for i = 1, math.min(#draft.dimensions, #SIDES) do
    sizes[i] = literals.field("s", draft.dimensions[i])
  end
  for i, pointer in ipairs(pointers) do
    local element = "%f[%w_]" .. pointer.name .. "%s*%b[][%w_.]*%s*"
    local is_updated = found.code:find(element .. "[-+*/|&^]=") or
      found.code:find("atomic%w+%s*%(%s*&?%s*" .. pointer.name .. "%f[^%w_]")
    local is_written = found.code:find(element .. "=[^=]")
    local is_read = is_written and found.code:find("=[^;]-" .. element .. "[^=%s%w_.]")
    local role = (is_updated or is_read) and "inout" or not pointer.is_const and "output" or "input"
    if role == "output" and not is_written and found.code:find(element) or pointer.is_const then
      role = "input"
    end
    has_output = has_output or role ~= "input"
    roles[i], last_writable = role, not pointer.is_const and i or last_writable
  end
  for i, pointer in ipairs(pointers) do
    add_tensor(draft, pointer, not has_output and i == (last_writable or #pointers) and "output" or roles[i],
               table.concat(sizes, ", ") .. (pointer.lanes and ", " .. pointer.lanes or ""))
  end
  for i, parameter in ipairs(found.parameters) do
    local value = is_size(parameter) and literals.field("s", parameter.name) or "1"
    draft.args[i] = parameter.is_pointer and literals.field("t", parameter.name) or
      parameter.type == "i32" and value or ("%s(%s)"):format(parameter.type or "f32", value)
  end
  for i, constant in ipairs(found.constants) do
    if not table.concat(draft.tensors, "\n"):find(" " .. constant.name .. " = ") then
      add_tensor(draft, constant, "input", tostring(signature.count(constant, found.all)))
    end
    draft.constants[i] = literals.key(constant.symbol) .. " = " .. literals.field("t", constant.name)
  end
  draft.tensors[1] = draft.tensors[1] or '      result = output("f32", s.n),'
end

---@param found Signature
---@return string[]
local function notes_on(found)
  local notes = {}
  if #found.others > 0 then
    notes[1] = ("the draft is for %s; the file also has %s"):format(found.name, table.concat(found.others, ", "))
  end
  if #found.fixed > 0 then
    notes[#notes + 1] = ("to tune %s, put its #define inside #ifndef"):format(table.concat(found.fixed, " or "))
  end
  if found.code:find("<<<", 1, true) or found.code:find("%f[%w_]int%s+main%s*%(") then
    notes[#notes + 1] = "NVRTC compiles no host code; put that, and its #includes, inside #ifndef __CUDACC_RTC__"
  end
  for _, parameter in ipairs(found.parameters) do
    notes[#notes + 1] = not parameter.type and ("the type of '%s' is taken to be f32"):format(parameter.written) or nil
  end
  return notes
end

---@param request { content: string, headers: string, file: string, route: string, task: string }
---@return { text: string, notes: string[] }
return function(request)
  local found = signature.read(request.content, request.headers, request.task)
  local draft = { dimensions = {}, tensors = {}, args = {}, constants = {}, params = {}, default = {}, block = {} }
  local kernel, notes, head, shape, problem = add_parameters(draft, found), notes_on(found), {}, {}, {}
  add_arguments(draft, found)
  for i, name in ipairs(draft.dimensions) do
    shape[i] = ("%s = %d"):format(literals.key(name), SIDES[math.min(#draft.dimensions, #SIDES)])
    if i <= #draft.block then
      table.insert(problem, 1, literals.field("s", name)) -- x runs along a row
    end
  end
  for i, note in ipairs(notes) do
    head[i] = literals.comment("", "Note: " .. note .. ".")
  end
  return { notes = notes, text = literals.lines {
    literals.comment("", "Drafted from " .. request.file .. ". Each TODO marks a guess to check."),
    head,
    "return task {",
    ("  name = %s,"):format(literals.value(request.task)),
    "  -- TODO: the sizes to tune for.",
    "  shapes = {", literals.list_field("    ", "typical", shape), "  },",
    "  -- TODO: each tensor's size, and whether the kernel reads it (input), writes it (output) or both (inout).",
    "  -- Inputs are tried far from their usual values. Keep one in range with, say, :promised(integers(0, 9)).",
    "  tensors = function(s)", "    return {", draft.tensors, "    }", "  end,",
    "  -- TODO: the right answer. Enable one of these:",
    "  -- reference = variant {}, -- trust the default configuration",
    "  -- reference = function(t) return { OUTPUT = ref.add(t.A, t.B) } end,",
    '  -- reference = function() return { OUTPUT = npy("expected.npy") } end, -- with inputs :from(npy(...))',
    "  -- TODO: the values to try.",
    "  params = {", draft.params, "  },",
    #draft.default > 0 and literals.list_field("  ", "default", draft.default),
    "  plan = function(p, s, t)",
    "    return launch {",
    ("      source = %s,"):format(literals.value(request.route .. request.file)),
    ("      kernel = %s,"):format(literals.value(kernel)),
    literals.list_field("      ", "block", draft.block),
    "      -- TODO: the grid is problem_size over grid_div: what there is to do, over what one block does.",
    literals.list_field("      ", "problem_size", problem),
    literals.list_field("      ", "grid_div", draft.block),
    found.code:find("extern%s+__shared__") ~= nil and "      shared_bytes = 16384, -- TODO: the dynamic shared memory",
    "      -- TODO: the scalars' values.",
    literals.list_field("      ", "args", draft.args),
    #draft.constants > 0 and literals.list_field("      ", "constants", draft.constants),
    "    }",
    "  end,",
    "}",
  } }
end
