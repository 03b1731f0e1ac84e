-- Drafts a script for a kernel that exists. What the compiler cannot tell is a guess marked TODO, and the draft has no
-- reference, so it can be checked and compiled but not tuned until a person has been through it.
local literals = require "tuner.import.literals"
local pragmas = require "tuner.import.pragmas"
local signature = require "tuner.import.signature"
local write_arguments = require "tuner.import.kernel_arguments"

-- A million elements in all, by how many dimensions the kernel has.
local SIDES = { 1 << 20, 1 << 10, 1 << 7 }

---@class KernelRequest
---@field content string
---@field headers string the text of some of them
---@field file string
---@field route string from the script's folder to the file's
---@field task string
---@field name string? the kernel's, perhaps with template arguments
---@field folders Folder[]
---@field options string[]
---@field database Folder? a compile_commands.json
---@field answers Reflection[] to the questions so far

-- The driver puts the address of the grid's barrier in this register.
---@param found Signature
---@return boolean
local function is_cooperative(found)
  return (found.kernel.ptx or ""):find("%envreg1", 1, true) ~= nil
end

-- A parameter for each axis that the kernel reads its thread's index along.
---@param found Signature
---@return string[]
local function guess_block(found)
  local block, ptx, most = {}, found.kernel.ptx or "", found.kernel.most_threads
  local side -- of a square block
  for _, tunable in ipairs(found.tunables) do
    local axis = math.type(tunable.values[1]) and tunable.values[1] > 0 and signature.block_axis(tunable.name)
    if axis then
      -- Beside a number of threads, a "block" is one of the data.
      local counts_threads = tunable.name:lower():find("threads") and not (block[axis] or ""):lower():find("threads")
      block[axis] = not counts_threads and block[axis] or literals.field("p", tunable.name)
      side = tunable.name:lower():find("^block_?size$") and tunable.values[#tunable.values] <= 32 and block[1] or side
    end
  end
  -- Cooperative groups read all three to number the threads of any block.
  local is_ranked = is_cooperative(found) or ptx:find("%tid.z", 1, true) and not ptx:find("%%ctaid%.[yz]")
  local axes = is_ranked and 1 or ptx:find("%tid.z", 1, true) and 3 or ptx:find("%tid.y", 1, true) and 2 or 1
  axes = math.max(axes, block[3] and 3 or block[2] and 2 or 1)
  block[2] = block[2] or axes == 2 and side or nil
  for axis = 1, axes do
    local name = "block_size_" .. ("xyz"):sub(axis, axis)
    if not block[axis] then
      signature.add_tunable(found, name, axis > 1 and { 1, 2, 4, 8 } or axes == 1 and most > 0 and { most } or
                            axes == 1 and { 64, 128, 256, 512 } or { 16, 32, 64 })
      block[axis] = literals.field("p", name)
    end
  end
  return block
end

---@param found Signature
---@param dimensions string[]
---@param as_variables boolean
---@return table<string, string>
local function owners_of(found, dimensions, as_variables)
  local owners = {}
  for _, name in ipairs(dimensions) do
    owners[name] = as_variables and "" or "s"
  end
  for _, tunable in ipairs(found.tunables) do
    owners[tunable.name] = as_variables and "" or "p"
  end
  return owners
end

---@param found Signature
---@param dimensions string[]
---@param field string
---@return string[]? what a pragma says
local function stated_extent(found, dimensions, field)
  local stated, extent = found.pragmas.launch[field], {}
  for i, expression in ipairs(stated or {}) do
    extent[i] = pragmas.translate(expression, owners_of(found, dimensions, false))
    if not extent[i] then
      table.insert(found.pragmas.ignored, ("%s(%s)"):format(field, table.concat(stated, ", ")))
      return nil
    end
  end
  return extent[1] and extent
end

---@param found Signature
---@param dimensions string[]
---@return any[] lines
local function write_extents(found, dimensions)
  local stated_block = stated_extent(found, dimensions, "block")
  local block, grid = stated_block or guess_block(found), stated_extent(found, dimensions, "grid")
  grid = grid or is_cooperative(found) and { "device.sm_count" } or nil
  local stated_problem, problem = stated_extent(found, dimensions, "problem_size"), {}
  local divisors = stated_extent(found, dimensions, "grid_div")
  for i = 1, math.min(#dimensions, #block) do
    table.insert(problem, 1, literals.field("s", dimensions[i])) -- x runs along a row
  end
  return {
    not stated_block and "      -- TODO: the threads of a block.",
    literals.list_field("      ", "block", block),
    grid and literals.list_field("      ", "grid", grid) or {
      not (stated_problem and (divisors or stated_block)) and
        "      -- TODO: the grid is problem_size over grid_div: what there is to do, over what one block does.",
      literals.list_field("      ", "problem_size", stated_problem or problem),
      literals.list_field("      ", "grid_div", divisors or block),
    },
    found.kernel.has_dynamic_shared and "      shared_bytes = 16384, -- TODO: the dynamic shared memory.",
    is_cooperative(found) and "      cooperative = true, -- TODO: the grid, whose blocks must all be resident at once.",
  }
end

---@param found Signature
---@param dimensions string[]
---@return any[] lines
local function write_space(found, dimensions)
  local params, default, constraints = {}, {}, {}
  for i, tunable in ipairs(found.tunables) do
    params[i] = literals.values_field("    ", tunable.name, tunable.values)
    default[#default + 1] = tunable.default ~= nil and
      literals.key(tunable.name) .. " = " .. literals.value(tunable.default) or nil
  end
  for i, restriction in ipairs(found.pragmas.restrictions) do
    local condition, names = pragmas.translate(restriction, owners_of(found, dimensions, true))
    constraints[#constraints + 1] = condition and
      ("    restriction_%d = function(%s) return %s end,"):format(i, table.concat(names, ", "), condition)
    found.pragmas.ignored[#found.pragmas.ignored + 1] = not condition and "restriction(" .. restriction .. ")" or nil
  end
  return {
    #found.tunables > #found.pragmas.tuned and "  -- TODO: the values to try.",
    "  params = {", params, "  },",
    #constraints > 0 and { "  constraints = {", constraints, "  }," },
    #default > 0 and literals.list_field("  ", "default", default),
  }
end

---@param found Signature
---@param request KernelRequest
---@return any[] lines
local function write_source(found, request)
  local folders, options = {}, found.inquiry.options
  for i, folder in ipairs(found.inquiry.folders) do
    folders[i] = folder.written
  end
  return {
    ("      source = %s,"):format(literals.value(request.route .. request.file)),
    request.database and ("      compile_commands = %s,"):format(literals.value(request.database.written)) or false,
    #folders > #request.folders and
      "      -- TODO: these folders have the headers that were missing; are they the build's?",
    #folders > 0 and literals.values_field("      ", "include_dirs", folders),
    #options > 0 and literals.values_field("      ", "options", options),
    ("      kernel = %s,"):format(literals.value(found.expression)),
  }
end

---@param request KernelRequest
---@return { text: string?, question: table? }
local function draft(request)
  local found = signature.read(request)
  local arguments, head, shape = write_arguments(found, #SIDES), {}, {}
  local extents = write_extents(found, arguments.dimensions)
  local space = write_space(found, arguments.dimensions)
  for i, name in ipairs(arguments.dimensions) do
    shape[i] = ("%s = %d"):format(literals.key(name), SIDES[math.min(#arguments.dimensions, #SIDES)])
  end
  for _, pragma in ipairs(found.pragmas.ignored) do
    table.insert(found.notes, ("the pragma %s is not carried over"):format(pragma))
  end
  for i, note in ipairs(found.notes) do
    head[i] = ("-- TODO: %s."):format(note:gsub("%c", " "))
  end
  return { text = literals.lines {
    literals.comment("", "Drafted from " .. request.file .. "."),
    head,
    "return task {",
    ("  name = %s,"):format(literals.value(request.task)),
    "  -- TODO: the sizes to tune for.",
    "  shapes = {", literals.list_field("    ", "typical", shape), "  },",
    "  -- TODO: each tensor's size. One that the kernel writes only in part is an inout.",
    "  -- Inputs are tried far from their usual values. Keep one in range with, say, :promised(integers(0, 9)).",
    "  tensors = function(s)", "    return {", arguments.tensors, "    }", "  end,",
    "  -- TODO: the right answer.",
    "  -- reference = variant {}, -- trust the default configuration",
    "  -- reference = function(t) return { OUTPUT = ref.add(t.A, t.B) } end,",
    '  -- reference = function() return { OUTPUT = npy("expected.npy") } end, -- with inputs :from(npy(...))',
    space,
    is_cooperative(found) and "  plan = function(p, s, t, device)" or "  plan = function(p, s, t)",
    "    return launch {",
    write_source(found, request),
    extents,
    "      -- TODO: the scalars' values.",
    "      args = {", arguments.args, "      },",
    #arguments.constants > 0 and literals.list_field("      ", "constants", arguments.constants),
    "    }",
    "  end,",
    "}",
  } }
end

-- Returns the draft, or a unit whose reflection it needs. It is then called again with one more answer.
---@param request KernelRequest
---@return { text: string?, question: table? }
return function(request)
  local done, result = pcall(draft, request)
  return (done or type(result) == "table") and result or error(result, 0)
end
