-- The geometry and compiler options of a T1 file's KernelSpecification, as fields of a script's launch.
local check = require "tuner.base.check"
local fields = require "tuner.import.t1_fields"
local literals = require "tuner.import.literals"
local t1_space = require "tuner.import.t1_space"
local translate = require "tuner.import.python.translate"

local INDENT, AXES = "      ", { "X", "Y", "Z" }
-- nvcc's options for host code and for choosing a target.
local NOT_FOR_NVRTC = { "^%-O%d?$", "^%-Xcompiler", "^%-arch", "^%-%-gpu%-architecture", "^%-gencode", "^%-code",
                        "^%-ccbin" }
-- Those whose value, as on nvcc's command line, may be the next item.
local TAKES_VALUE = { ["-I"] = true, ["-Xcompiler"] = true, ["-arch"] = true, ["--gpu-architecture"] = true,
                      ["-gencode"] = true, ["-code"] = true, ["-ccbin"] = true }

local launch = {}

-- Lua for a size. One that cannot be read stops the kernel from running but not the space from being counted.
---@param import T1Import
---@param place string
---@param source string|number
---@param names table<string, Term>
---@return Term
local function size_term(import, place, source, names)
  local read, term = pcall(fields.python, place, translate.expression, source, names)
  if not read then
    fields.obstruct(import, "%s", term)
    return translate.constant(1)
  elseif term.kind ~= "number" or term.text:find(" / ") or term.text:find("%d%.") then
    return (translate.expression("int(size)", { size = term }))
  end
  return term
end

---@param kernel T1Object
---@return table<string, Term>
local function parameter_terms(kernel)
  return t1_space.terms(kernel.import, function(name) return literals.field("p", name) end)
end

---@param object T1Object
---@param names table<string, Term>
---@return Term[]
local function extent_of(object, names)
  local terms = {}
  for i, axis in ipairs(AXES) do
    terms[i] = size_term(object.import, object:name_of(axis), object:optional(axis) or 1, names)
  end
  return terms
end

---@param key string
---@param terms Term[]
---@return string
local function extent_line(key, terms)
  local texts = {}
  for i, term in ipairs(terms) do
    texts[i] = term.text
  end
  while #texts > 1 and texts[#texts] == "1" do
    texts[#texts] = nil
  end
  return literals.list_field(INDENT, key, texts)
end

-- Kernel Tuner's way: the problem's size over the product of an axis's divisors, or else over the block's size.
---@param kernel T1Object
---@param problem_size any
---@param block Term[]
---@param names table<string, Term>
---@return string[]
local function divided_grid(kernel, problem_size, block, names)
  local sizes, divisors = {}, {}
  for i, axis in ipairs(AXES) do
    local given, product = kernel:optional("GridDiv" .. axis) or {}, nil
    for _, source in ipairs(type(given) == "table" and given or { given }) do
      local term = size_term(kernel.import, "GridDiv" .. axis, source, names)
      product = product and translate.expression("a * b", { a = product, b = term }) or term
    end
    sizes[i] = size_term(kernel.import, "ProblemSize", problem_size[i] or 1, names)
    divisors[i] = product or block[i]
  end
  return { extent_line("problem_size", sizes), extent_line("grid_div", divisors) }
end

---@param kernel T1Object
---@param problem_size any
---@return any[]
function launch.geometry(kernel, problem_size)
  local names = parameter_terms(kernel)
  local block = extent_of(kernel:object("LocalSize"), names)
  for i, axis in ipairs { "x", "y", "z" } do
    names["block_size_" .. axis] = names["block_size_" .. axis] or block[i]
  end
  if problem_size then
    local sizes = type(problem_size) == "table" and problem_size or { problem_size }
    return { extent_line("block", block), divided_grid(kernel, sizes, block, names) }
  end
  local counts_threads = (kernel:optional("GlobalSizeType") or "CUDA") == "OpenCL"
  local global = extent_of(kernel:object("GlobalSize"), names)
  return { extent_line("block", block), extent_line(counts_threads and "problem_size" or "grid", global) }
end

---@param kernel T1Object
---@param argument_bytes integer of its Local arguments
---@return string|false
function launch.shared_bytes(kernel, argument_bytes)
  local given = fields.unquoted(kernel:optional("SharedMemory") or 0)
  local text = type(given) ~= "string" and tostring(check.whole(given, "SharedMemory", 0) + argument_bytes) or
    size_term(kernel.import, "SharedMemory",
              argument_bytes > 0 and ("(%s) + %d"):format(given, argument_bytes) or given, parameter_terms(kernel)).text
  return text ~= "0" and ("%sshared_bytes = %s,"):format(INDENT, text)
end

---@param kernel T1Object
---@return string|false
function launch.options(kernel)
  local given, options = {}, {}
  for _, word in ipairs(check.strings(kernel:optional("CompilerOptions"), "CompilerOptions")) do
    local option = TAKES_VALUE[given[#given]] and table.remove(given) .. " " .. word or word
    given[#given + 1] = option
  end
  for _, option in ipairs(given) do
    local is_kept, folder = option ~= "", option:match("^%-I%s*(.+)")
    for _, pattern in ipairs(NOT_FOR_NVRTC) do
      if option:find(pattern) then
        is_kept = false
        fields.note(kernel.import, "the compiler option %s is left out: NVRTC always optimises, for the GPU in use",
                    option)
      end
    end
    options[#options + 1] = is_kept and (folder and "-I" .. fields.path(kernel.import, folder) or option) or nil
  end
  return #options > 0 and literals.values_field(INDENT, "options", options)
end

return launch
