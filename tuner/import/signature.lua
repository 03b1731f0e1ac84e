-- Chooses a kernel of a source, finds what can be tuned in it, and has the compiler describe it.
local check = require "tuner.base.check"
local declarations = require "tuner.import.declarations"
local inquiry = require "tuner.import.inquiry"
local pragmas = require "tuner.import.pragmas"

local DEFINED_PREFIX = "tunefork_defines_"
local NTH_PARAMETER = [[
template <int, class> struct tunefork_nth;
template <class tunefork_a, class... tunefork_b> struct tunefork_nth<0, void (*)(tunefork_a, tunefork_b...)> {
    typedef tunefork_a tunefork_type; };
template <int tunefork_n, class tunefork_a, class... tunefork_b>
struct tunefork_nth<tunefork_n, void (*)(tunefork_a, tunefork_b...)>
    : tunefork_nth<tunefork_n - 1, void (*)(tunefork_b...)> {};
]]

local signature = {}

---@class Tunable
---@field name string
---@field values any[]
---@field default any

---@class Signature
---@field expression string the kernel's name, with any template arguments
---@field tunables Tunable[]
---@field pragmas Pragmas
---@field stated table<string, any[]> the values that pragmas give
---@field signatures string[] of the source's kernels that are no templates, such as "scale(float*)"
---@field kernel table as the compiler describes it; without `ptx` where its body does not compile
---@field constants table[]
---@field inquiry Inquiry
---@field notes string[]

---@param name string
---@return integer? axis that a parameter of this name is likely to be the block's size along
function signature.block_axis(name)
  local lower = name:lower()
  local is_block = lower:find("^block_?size") or lower:find("^block_?dim") or lower:find("^block_?[xyz]?$") or
    lower:find("threads")
  return is_block and (lower:find("y$") and 2 or lower:find("z$") and 3 or 1) or nil
end

---@param values any[]
---@return any[] sorted
local function distinct(values)
  local seen, kept = {}, {}
  for _, value in ipairs(values) do
    kept[#kept + 1], seen[value] = not seen[value] and value or nil, true
  end
  table.sort(kept)
  return kept
end

---@param name string
---@param usual integer?
---@return integer[]
function signature.guess_values(name, usual)
  local axis = signature.block_axis(name)
  local values = name:find("loop_unroll_factor") and { 0, 1, 2, 4 } or
    (usual or 0) > 4 and { usual // 2, axis and math.min(2 * usual, 1024) or 2 * usual } or
    axis == 1 and { 32, 64, 128, 256 } or { 1, 2, 4 }
  values[#values + 1] = usual
  return distinct(values)
end

-- The first to name a parameter decides, unless a pragma gives its values.
---@param found Signature
---@param name string
---@param values any[]
---@param default any
function signature.add_tunable(found, name, values, default)
  if found.inquiry.macros[name] == nil then
    local tunable = { name = name, values = found.stated[name] or values }
    found.inquiry.macros[name] = tunable.values[1]
    if default ~= nil and not found.stated[name] then
      tunable.default, found.inquiry.macros[name] = default, default
    end
    found.tunables[#found.tunables + 1] = tunable
  end
end

---@param found Signature
---@param format string
---@param names string[]
local function note_all(found, format, names)
  found.notes[#found.notes + 1] = names[1] and format:format(table.concat(names, ", "))
end

---@param macro Macro
---@return integer[]
local function values_of_macro(macro)
  return macro.compared and (macro.fallback or 0) <= 1 and not signature.block_axis(macro.name) and
    distinct { 0, 1, table.unpack(macro.compared) } or signature.guess_values(macro.name, macro.fallback)
end

-- A demangled name as the source would write it: without the namespaces that the compiler made up, and with a function
-- among the template's arguments named without its type.
---@param name string
---@return string
local function as_written(name)
  name = name:gsub("%(anonymous namespace%)::", ""):gsub("_INTERNAL_[%w_]+::", "")
  return (name:gsub("&(%b())", function(declaration)
    local head = declaration:sub(2, -2):gsub("%b()$", "")
    return "&" .. (head:match("[%w_:]+%b<>$") or head:match("[%w_:]*$"))
  end))
end

-- Lists the source's kernels and instances. A macro that #if tests and that nothing defines is a parameter.
---@param found Signature
---@param request KernelRequest
---@return string[]
local function list_kernels(found, request)
  local macros, fixed = declarations.macros(request.content, request.headers)
  local probes, names, defined, switches = { ('#include "%s"'):format(request.file) }, {}, {}, {}
  for _, macro in ipairs(macros) do
    probes[#probes + 1] = not macro.fallback and
      ('#ifdef %s\nextern "C" __global__ void %s%s() {}\n#endif'):format(macro.name, DEFINED_PREFIX, macro.name) or nil
  end
  local reflection = inquiry.ask(found.inquiry, { code = table.concat(probes, "\n") })
  for _, kernel in ipairs(reflection.kernels or inquiry.refuse(found.inquiry, reflection)) do
    local macro = kernel.name:match("^" .. DEFINED_PREFIX .. "(.*)")
    defined[macro or ""] = true
    names[#names + 1] = not macro and not kernel.name:find("^cub::") and not kernel.name:find("^thrust::") and
      as_written(kernel.name) or nil
    found.signatures[#found.signatures + 1] = kernel.signature and as_written(kernel.signature)
  end
  for _, macro in ipairs(macros) do
    local is_free = not defined[macro.name] and not macro.name:find("VERSION")
    if is_free and (macro.fallback or macro.compared and not macro.is_asked_for) then
      signature.add_tunable(found, macro.name, values_of_macro(macro), macro.fallback)
    elseif is_free then
      switches[#switches + 1] = macro.name
    end
  end
  note_all(found, "the file asks whether these are defined, and they are not: %s; `options` can define them", switches)
  note_all(found, "to tune %s, put its #define inside #ifndef", distinct(fixed))
  return names
end

---@param name string
---@return string
local function template_name(name)
  return name:match("^[^<(]*")
end

---@param name string
---@param wanted string
---@return boolean
local function is_called(name, wanted)
  return name == wanted or name:sub(-#wanted - 2) == "::" .. wanted
end

-- The one that is asked for, or else the first. A plain kernel that the compiler did not see is in a false #if.
---@param found Signature
---@param request KernelRequest
---@param declared DeclaredKernel[]
---@param listed string[]
---@return DeclaredKernel
local function choose(found, request, declared, listed)
  local kernels, seen, others, chosen = {}, {}, {}, nil
  local all = "\n" .. table.concat(listed, "\n") .. "\n"
  for _, kernel in ipairs(declared) do
    local word = kernel.name:match("[%w_]*$")
    -- Names stay mangled where there is no c++filt.
    local is_listed = all:find("[\n:]" .. word .. "\n") or all:find(#word .. word, 1, true)
    if not seen[kernel.name] and (kernel.template or is_listed) then
      kernels[#kernels + 1], seen[kernel.name], seen[word] = kernel, true, true
    end
  end
  for _, name in ipairs(listed) do
    local word = template_name(name):match("[%w_]*$")
    kernels[#kernels + 1] = not seen[word] and not word:find("^_Z") and
      { name = template_name(name), parameters = {}, pragmas = {} } or nil
    seen[word] = true
  end
  for _, kernel in ipairs(kernels) do
    chosen = chosen or is_called(kernel.name, template_name(request.name or request.task)) and kernel
  end
  chosen = chosen or request.name and { name = template_name(request.name), parameters = {}, pragmas = {} } or
    kernels[1] or check.fail("it defines no __global__ function")
  for _, kernel in ipairs(kernels) do
    others[#others + 1] = kernel ~= chosen and not request.name and kernel.name or nil
  end
  note_all(found, "the draft is for " .. chosen.name .. "; the file also has %s, which --name chooses", others)
  return chosen
end

---@param argument string
---@return any nil unless it is a number or a truth value
local function value_of(argument)
  return declarations.integer(argument) or ({ ["true"] = true, ["false"] = false })[argument]
end

-- The first instance's, with a parameter for each number. Its values are those of the instances of the same types.
---@param found Signature
---@param kernel DeclaredKernel
---@param instances string[][]
---@return string[]
local function arguments_from_instances(found, kernel, instances)
  local first, alike, arguments = instances[1], {}, {}
  for _, instance in ipairs(instances) do
    local is_alike = #instance == #first
    for i, argument in ipairs(first) do
      is_alike = is_alike and (value_of(argument) ~= nil or instance[i] == argument)
    end
    alike[#alike + 1] = is_alike and instance or nil
  end
  for i, argument in ipairs(first) do
    local name, usual, values = kernel.template and (kernel.template[i] or {}).name, value_of(argument), {}
    for _, instance in ipairs(math.type(usual) and alike or {}) do
      values[#values + 1] = declarations.integer(instance[i])
    end
    values = distinct(values)
    -- Such an instance takes the block's size from the launch.
    if values[1] == 0 and values[2] and signature.block_axis(name or "") then
      table.remove(values, 1)
      usual = usual == 0 and values[1] or usual
    end
    arguments[i] = name and math.type(usual) and name or argument
    if arguments[i] == name then
      signature.add_tunable(found, name, values[2] and values or signature.guess_values(name, usual), usual)
    end
  end
  if #instances > 1 then
    found.notes[#found.notes + 1] = ("the file has %d instances of %s, and `kernel` starts from the first"):format(
      #instances, kernel.name)
  end
  return arguments
end

---@param found Signature
---@param kernel DeclaredKernel
---@return string[]
local function guess_arguments(found, kernel)
  local arguments, needed, guessed = {}, 0, {}
  for i, parameter in ipairs(kernel.template) do
    local name, kind, usual = parameter.name, parameter.kind, value_of(parameter.default or "")
    local is_tuned = found.inquiry.macros[name] ~= nil or
      kind ~= "type" and kind ~= "other" and (usual ~= nil or not parameter.default)
    if is_tuned then
      signature.add_tunable(found, name, kind == "bool" and { false, true } or
                            kind == "value" and { usual or 0 } or signature.guess_values(name, usual), usual)
    elseif kind == "other" and not parameter.default then
      check.fail("the template parameter '%s' of %s cannot be guessed; name an instance, as in --name '%s<...>'",
                 name, kernel.name, kernel.name)
    end
    arguments[i] = is_tuned and (kind == "value" and ("(%s)%s"):format(parameter.type, name) or name) or
      parameter.default or "float"
    needed = (is_tuned or not parameter.default) and i or needed
    guessed[#guessed + 1] = not is_tuned and not parameter.default and name or nil
  end
  note_all(found, "nothing says what type %s is, so `kernel` has float", guessed)
  return { table.unpack(arguments, 1, needed) }
end

-- The one whose parameters --name gives, or else the first.
---@param found Signature
---@param request KernelRequest
---@param name string
---@return string
local function choose_overload(found, request, name)
  local overloads, parameters = {}, (request.name or ""):match("%b()$")
  for _, written in ipairs(found.signatures) do
    overloads[#overloads + 1] = template_name(written) == name and written or nil
  end
  if overloads[2] and not parameters then
    parameters = overloads[1]:match("%b()$")
    note_all(found, "the draft is for the first of %s, which --name chooses among", overloads)
  end
  return parameters and ("static_cast<void (*)%s>(%s)"):format(parameters, name) or name
end

---@param found Signature
---@param request KernelRequest
---@param kernel DeclaredKernel
---@param listed string[]
---@return string
local function instantiate(found, request, kernel, listed)
  local instances = {}
  for _, name in ipairs(request.name and request.name:find("<") and { request.name } or listed) do
    local arguments = name:match("<(.*)>%s*$")
    instances[#instances + 1] = arguments and (name == request.name or is_called(template_name(name), kernel.name)) and
      declarations.split(arguments) or nil
  end
  local arguments = instances[1] and arguments_from_instances(found, kernel, instances) or
    kernel.template and guess_arguments(found, kernel)
  return arguments and ("%s<%s>"):format(kernel.name, table.concat(arguments, ", ")) or
    choose_overload(found, request, kernel.name)
end

-- A template's parameters have types even for arguments that its body refuses.
---@param found Signature
---@param request KernelRequest
---@param kernel DeclaredKernel
---@return Reflection
local function describe_head(found, request, kernel)
  local parameters = {}
  local expression = found.expression:gsub("[%a_][%w_]*", function(name)
    return found.inquiry.macros[name] ~= nil and tostring(found.inquiry.macros[name])
  end)
  for i, name in ipairs(kernel.parameters) do
    parameters[i] = ("tunefork_nth<%d, decltype(&%s)>::tunefork_type %s"):format(i - 1, expression, name)
  end
  return inquiry.ask(found.inquiry, {
    code = ('#include "%s"\n%s__global__ void tunefork_head(%s) {}'):format(request.file, NTH_PARAMETER,
                                                                          table.concat(parameters, ", ")),
    kernel = "tunefork_head" })
end

---@param request KernelRequest
---@return Signature
function signature.read(request)
  local found = { tunables = {}, notes = {}, stated = {}, signatures = {} }
  found.inquiry = {
    request = request, folders = { table.unpack(request.folders) }, options = { table.unpack(request.options) },
    macros = {}, asked = 0,
    on_undefined = function(name, is_type)
      signature.add_tunable(found, name, is_type and { "float" } or signature.guess_values(name))
      found.notes[#found.notes + 1] = not found.stated[name] and
        ("nothing defines %s, so it is a parameter"):format(name) or nil
    end,
  }
  local declared = declarations.kernels(request.content)
  for _, kernel in ipairs(declared) do
    for _, tuned in ipairs(pragmas.read(kernel.pragmas).tuned) do
      found.stated[tuned.name] = found.stated[tuned.name] or tuned.values
    end
  end
  local listed = list_kernels(found, request)
  local kernel = choose(found, request, declared, listed)
  found.pragmas, found.stated = pragmas.read(kernel.pragmas), {}
  for _, tuned in ipairs(found.pragmas.tuned) do
    signature.add_tunable(found, tuned.name, tuned.values)
    for _, tunable in ipairs(found.tunables) do
      tunable.values = tunable.name == tuned.name and tuned.values or tunable.values
    end
  end
  found.expression = instantiate(found, request, kernel, listed)
  local fields = { source = request.file, kernel = found.expression }
  local reflection = inquiry.ask(found.inquiry, fields)
  local head = reflection.log and kernel.template and describe_head(found, request, kernel)
  if head and not head.log then
    found.notes[#found.notes + 1] = "the kernel does not compile with the first values of `params`: " ..
      reflection.log:match("[^\n]*")
    reflection, head.kernels[1].ptx = head, nil
  elseif reflection.log then
    inquiry.refuse(found.inquiry, reflection)
  end
  note_all(found, "other sources define %s; list them in the launch's `link`", reflection.undefined or {})
  found.kernel, found.constants = reflection.kernels[1], reflection.constants
  return found
end

return signature
