-- Turns a script's steps into the encoding of a Plan: numbers the scratch buffers and merges equal compile units.
local buffers = require "tuner.script.api.buffers"
local check = require "tuner.base.check"
local elements = require "tuner.script.api.elements"
local native = require "native"
local splices = require "tuner.script.api.splices"
local steps = require "tuner.script.api.steps"
local tensor_maps = require "tuner.script.api.tensor_maps"

-- Far above a whole network's; they stop a list that contains itself.
local MAX_STEPS, MAX_NESTING = 100000, 32
-- Every GPU takes 4 KB of parameters.
local POINTERS_A_LAUNCH = 500
local UNIT_SPEED = { fp64 = 1, fp32 = 2, tf32 = 3, fp16 = 4 }

local plans = {}

---@class PlanRules
---@field macros table<string, any>? what launches without `defines` may mention
---@field is_reference boolean? outputs stand for their expected values
---@field has_places boolean? launches say where the script made them, which no key may depend on
---@field expand (fun(call: Step): Expansion)? given where stages may be called

---@class Expansion
---@field problem string
---@field addresses Address[] one for each of the stage's tensors
---@field plan table? encoded; none in an outline

---@class Assembly
---@field plan table
---@field rules PlanRules
---@field scratch table<Buffer, integer>
---@field units table<string, integer>
---@field splicer Splicer
---@field once table[] the encoded steps that will lead the plan
---@field is_once boolean? such are being added

---@param count integer
local function check_step_count(count)
  if count > MAX_STEPS then
    check.fail("this plan has more than the limit of %d steps", MAX_STEPS)
  end
end

---@param value any
---@param into Step[]
---@param depth integer
---@return Step[]
local function flatten(value, into, depth)
  if steps.is_step(value) then
    into[#into + 1] = value
    check_step_count(#into)
  elseif type(value) ~= "table" or getmetatable(value) ~= nil then
    check.fail("a plan is a step, such as launch {...}, or a list of steps, not %s", check.show(value))
  elseif depth > MAX_NESTING then
    check.fail("a plan's steps may be in lists nested %d deep", MAX_NESTING)
  else
    for _, item in ipairs(check.list(value, "a plan")) do
      flatten(item, into, depth + 1)
    end
  end
  return into
end

---@param assembly Assembly
---@param address Address
---@return table
local function encode_address(assembly, address)
  local buffer, kind, index = address.buffer, "null", 0
  if buffer and buffer.role == "scratch" then
    local sizes = assembly.plan.scratch_bytes
    if not assembly.scratch[buffer] then
      assembly.scratch[buffer], sizes[#sizes + 1] = #sizes, buffer.bytes
    end
    kind, index = "scratch", assembly.scratch[buffer]
  elseif buffer and assembly.is_once and not buffer.is_weight then
    check.fail("a step in once {...} may use only scratch buffers and inputs that are marked :weight(), not '%s'",
               buffer.name)
  elseif buffer then
    local redirected = assembly.rules.is_reference and buffer.role ~= "input"
    kind, index = (redirected or buffer.role == "expected") and "expected" or "tensor", buffer.index
  end
  return { buffer = kind, index = index, offset_bytes = address.offset_bytes }
end

---@param assembly Assembly
---@param arguments table[]
---@return table[]
local function encode_arguments(assembly, arguments)
  local encoded = {}
  for i, argument in ipairs(arguments) do
    if elements.is_scalar(argument) or getmetatable(argument) == nil then -- the second is a struct's head
      encoded[i] = argument
    elseif tensor_maps.is_tensor_map(argument) then
      encoded[i] = encode_address(assembly, argument.address)
      encoded[i].tensor_map = argument.recipe
    else
      encoded[i] = encode_address(assembly, argument)
      encoded[i].element = steps.element_of(argument)
    end
  end
  return encoded
end

-- Kernel Tuner defines these besides the parameters, and kernels written for it rely on them.
---@param launch table
---@param digest string its source's
---@param macros table<string, any>
---@return table<string, any>
local function with_kernel_tuner_macros(launch, digest, macros)
  if native.usage(digest, "kernel_tuner") == "absent" and macros.block_size_x == nil then
    return macros
  end
  local implied, all = { kernel_tuner = 1 }, {}
  for i, axis in ipairs { "x", "y", "z" } do
    implied["block_size_" .. axis], implied["grid_size_" .. axis] = launch.block[i], launch.grid[i]
  end
  for name, value in next, implied do
    all[name] = native.usage(digest, name) == "mentioned" and value or nil
  end
  for name, value in next, macros do
    all[name] = value
  end
  return all
end

-- A launch's macros and kernel name when it gives no `defines`. A parameter that the source never mentions stays
-- out, so that variants differing only in it share a compile. One in the kernel's name is written into the name,
-- and is no macro if the source declares it, as a template's own parameter.
---@param launch table
---@param digest string its source's
---@param parameters table<string, any>
---@return string[], string, string[] and the parameters whose macros have other names
local function apply_parameters(launch, digest, parameters)
  local macros = with_kernel_tuner_macros(launch, digest, parameters)
  local in_name, defines, renamed = {}, {}, {}
  local kernel = launch.kernel:gsub("<.*", function(template_arguments)
    return (template_arguments:gsub("[%a_][%w_]*", function(name)
      in_name[name] = macros[name] ~= nil and steps.define(name, macros[name])
      return in_name[name] and in_name[name]:sub(#name + 2)
    end))
  end)
  for _, name in ipairs(check.sorted_keys(macros)) do
    local usage = native.usage(digest, name)
    if usage == "mentioned" or usage == "declared" and not in_name[name] then
      local macro = native.macro_for(digest, name, type(macros[name]) ~= "string")
      local define = macro and steps.define(macro, macros[name])
      defines[#defines + 1], renamed[#renamed + 1] = define, define and macro ~= name and name or nil
    end
  end
  return defines, kernel, renamed
end

-- A macro may name a header, which may mention more parameters.
---@param launch table
---@param parameters table<string, any>
---@return table, string[], string the source, the macros and the kernel's name
local function resolve(launch, parameters)
  local source, defines, kernel, renamed = launch.source, launch.defines, launch.kernel, {}
  repeat
    local digest = source.digest
    if not launch.defines then
      defines, kernel, renamed = apply_parameters(launch, digest, parameters)
    end
    source = source.has_macro_include and steps.source(launch.request, defines) or source
  until source.digest == digest
  return renamed[1] and native.renamed(source.digest, renamed) or source, defines, kernel
end

---@param list string[]
---@param name string
local function add_once(list, name)
  for _, present in ipairs(list) do
    if present == name then
      return
    end
  end
  list[#list + 1] = name
end

-- An exported plan learns its addresses only when it runs, so a kernel that is given them writes the array.
---@param addresses Address[]
---@return Address, Step[]
local function write_pointers(addresses)
  local array, launches = buffers.scratch("u64", #addresses), {}
  for first = 1, #addresses, POINTERS_A_LAUNCH do
    local args, parameters, stores = { array:at(first - 1) }, {}, {}
    for i = 1, math.min(POINTERS_A_LAUNCH, #addresses - first + 1) do
      args[i + 1], parameters[i], stores[i] = addresses[first + i - 1], "void *p" .. i, ("*to++ = p%d;"):format(i)
    end
    launches[#launches + 1] = steps.launch {
      code = ("__global__ void write_pointers(void **to, %s) { %s }"):format(table.concat(parameters, ", "),
                                                                             table.concat(stores, " ")),
      kernel = "write_pointers", grid = 1, block = 1, args = args, defines = {} }
  end
  return buffers.address(array) --[[@as Address]], launches
end

---@param assembly Assembly
---@param launch table
local function add_launch(assembly, launch)
  local units, arguments, has_struct = assembly.plan.units, {}, false
  local encoded = assembly.is_once and assembly.once or assembly.plan.steps
  for i, argument in ipairs(launch.arguments) do
    arguments[i], has_struct = argument, has_struct or getmetatable(argument) == nil and argument.members > 0
    if steps.is_pointers(argument) then
      local array, writes = write_pointers(argument.addresses)
      for _, write in ipairs(writes) do
        add_launch(assembly, write)
      end
      arguments[i] = array
    end
  end
  local source, defines, kernel = resolve(launch, assembly.rules.macros or {})
  local key = source.digest .. table.concat(defines, "\n") .. "\0" .. table.concat(launch.options, "\n") .. "\0" ..
    #launch.request.links
  if not assembly.units[key] then
    assembly.units[key] = #units
    units[#units + 1] = { source = source.name, digest = source.digest, defines = defines,
                          options = launch.options, kernels = {}, symbols = {},
                          links = launch.request.links[1] and #launch.request.links }
  end
  local index = assembly.units[key]
  for _, constant in ipairs(launch.constants) do
    add_once(units[index + 1].symbols, constant.symbol)
    encoded[#encoded + 1] = { step = "constant", unit = index, name = constant.symbol, bytes = constant.bytes,
                              from = encode_address(assembly, constant.from) }
  end
  add_once(units[index + 1].kernels, kernel)
  units[index + 1].needs_types = units[index + 1].needs_types or has_struct or nil
  encoded[#encoded + 1] = {
    step = "launch", unit = index, name = kernel, grid = launch.grid, block = launch.block,
    cluster = launch.cluster, shared_bytes = launch.shared_bytes, dependent = launch.dependent,
    cooperative = launch.cooperative, prefers_shared = launch.prefers_shared,
    arguments = encode_arguments(assembly, arguments),
    place = assembly.rules.has_places and launch.place or nil,
  }
end

-- The arithmetic of a network's stages, counted on the fastest unit among them, so that the floor stays one. Their
-- traffic does not add up, since what one writes the next may find in the cache.
---@param total table?
---@param work table?
---@return table?
local function add_work(total, work)
  if not total or not work then
    return total or work and { bytes = 0, flops = work.flops, unit = work.unit }
  end
  return { bytes = 0, flops = total.flops + work.flops,
           unit = UNIT_SPEED[work.unit] > UNIT_SPEED[total.unit] and work.unit or total.unit }
end

---@param assembly Assembly
---@param call Step
---@return string? rejection
local function add_call(assembly, call)
  if not assembly.rules.expand then
    check.fail("stage '%s' can be called only in a task's plan: not in a stage, a reference, a baseline or the " ..
               "general variant", call.stage.name)
  end
  local plan, expansion, tensors = assembly.plan, assembly.rules.expand(call), {}
  if expansion.plan and expansion.plan.rejection then
    return ("%s: %s"):format(expansion.problem, expansion.plan.rejection)
  end
  local is_weight, first_step = {}, #plan.steps
  for i, address in ipairs(expansion.addresses) do
    tensors[i], is_weight[i] = encode_address(assembly, address), address.buffer.is_weight
  end
  if expansion.plan then
    splices.add(assembly.splicer, expansion.plan, tensors, is_weight)
    plan.work = add_work(plan.work, expansion.plan.work)
  end
  plan.calls = plan.calls or {}
  plan.calls[#plan.calls + 1] = { label = call.label, stage = call.stage.name, problem = expansion.problem,
                                  sizes = native.json(call.sizes), tensors = tensors, first_step = first_step,
                                  step_count = #plan.steps - first_step }
end

---@param assembly Assembly
---@param step Step
local function check_once(assembly, step)
  if assembly.is_once and (step.step == "call" or step.step == "once") then
    check.fail("once {...} takes launches, fills and copies; a stage can have a once {...} of its own")
  elseif assembly.is_once and step.step == "launch" and step.constants[1] then
    check.fail("a launch in once {...} cannot have `constants`: only scratch buffers are kept for later calls")
  end
end

---@param assembly Assembly
---@param list any
---@return string? rejection
local function add_steps(assembly, list)
  local encoded = assembly.is_once and assembly.once or assembly.plan.steps
  for _, step in ipairs(flatten(list, {}, 1)) do
    local rejection = step.step == "reject" and step.reason or nil
    check_once(assembly, step)
    if step.step == "launch" then
      add_launch(assembly, step)
    elseif step.step == "call" then
      rejection = add_call(assembly, step)
    elseif step.step == "once" then
      assembly.is_once = true
      rejection, assembly.is_once = add_steps(assembly, step.steps), false
    elseif not rejection then
      encoded[#encoded + 1] = {
        step = step.step, bytes = step.bytes, value = step.value, operation = step.operation,
        attributes = step.attributes, from = step.from and encode_address(assembly, step.from),
        to = step.to and encode_address(assembly, step.to),
        arguments = step.arguments and encode_arguments(assembly, step.arguments),
      }
    end
    if rejection then
      return rejection
    end
    check_step_count(#assembly.plan.steps + #assembly.once)
  end
end

-- What follows them may read their work before it waits, so it must not start early. A reference runs all its steps.
---@param assembly Assembly
local function lead_with_once(assembly)
  local plan, count = assembly.plan, #assembly.once
  if plan.steps[1] then
    plan.steps[1].dependent = nil
  end
  for _, call in ipairs(plan.calls or {}) do
    call.first_step = call.first_step + count
  end
  plan.steps = table.move(plan.steps, 1, #plan.steps, count + 1, assembly.once)
  plan.once_count = not assembly.rules.is_reference and count or nil
end

---@param returned any what the script's function returned
---@param rules PlanRules
---@return table
function plans.encode(returned, rules)
  local plan, once = { units = {}, scratch_bytes = {}, steps = {} }, {}
  local assembly = { plan = plan, rules = rules, scratch = {}, units = {}, once = once,
                     splicer = splices.new(plan, once) }
  local rejection = add_steps(assembly, returned)
  if rejection then
    return { rejection = rejection }
  elseif #plan.steps == 0 and not plan.calls then
    check.fail("a plan needs at least one step%s", once[1] and " outside once {...}" or "")
  elseif once[1] then
    lead_with_once(assembly)
  end
  return plan
end

---@param work any
---@return table
function plans.encode_work(work)
  check.fields(work, { "bytes", "flops", "unit" }, "work")
  return { bytes = check.finite(work.bytes or 0, "bytes"), flops = check.finite(work.flops or 0, "flops"),
           unit = check.choice(work.unit or "fp32", { "fp32", "fp64", "tf32", "fp16" }, "unit") }
end

return plans
