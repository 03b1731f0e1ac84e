-- Plans that are generated from a graph of `ref` operators: their steps, and the family `auto`.
local Lowering = require "tuner.fusion.lowering"
local auto = require "tuner.fusion.auto"
local buffers = require "tuner.script.api.buffers"
local check = require "tuner.base.check"
local graph = require "tuner.graph.graph"
local native = require "native"
local rewrite = require "tuner.graph.rewrite"
local steps = require "tuner.script.api.steps"
local subgraph = require "tuner.graph.subgraph"
local traits = require "tuner.graph.traits"

local generated = {}

-- What a script puts among its `families`.
generated.auto = check.class("generated family") {}

local NODES_PER_LIMIT, MAX_LIMIT_SCALE = 400, 16

-- Lowering takes time and memory for each node, so a large graph raises the script's limits.
---@param node_count integer
function generated.allow_for(node_count)
  native.scale_limits(math.min(1 + node_count // NODES_PER_LIMIT, MAX_LIMIT_SCALE))
end

-- Pairs each output with the value that the script gave it.
---@param tensors table<string, Buffer>
---@param values any
---@return Output[]
function generated.outputs(tensors, values)
  local outputs, names = {}, {}
  for _, name in ipairs(check.sorted_keys(tensors)) do
    names[#names + 1] = tensors[name].role ~= "input" and name or nil
  end
  check.fields(values, names, "reference")
  for i, name in ipairs(names) do
    if not graph.is_value(values[name]) then
      check.fail("output '%s' needs a value built from ref operators, not %s", name, check.show(values[name]))
    end
    outputs[i] = { tensor = tensors[name], value = values[name] }
  end
  generated.allow_for(#graph.order((select(2, graph.roots(outputs)))))
  return outputs
end

---@param listing ActionList
---@param call? fun(sub: Subgraph, places: Address[]): Step
---@param overlaps? boolean whether the GPU has dependent launches
---@return Step[]
function generated.steps(listing, call, overlaps)
  local slots, list, launch_of = {}, {}, {}
  for slot, bytes in ipairs(listing.slot_bytes) do
    slots[slot] = buffers.scratch("u8", bytes)
  end
  for i, action in ipairs(listing.actions) do
    local arguments = {}
    for position, place in ipairs(action.places) do
      arguments[position] = place and (place.tensor or slots[place.slot]):at(place.offset) or buffers.nullptr
    end
    if action.subgraph then
      list[i] = call(action.subgraph, arguments)
    elseif action.code then
      arguments[#arguments + 1] = action.items
      list[i] = steps.launch({ code = action.code, kernel = action.kernel, defines = {}, grid = action.grid,
                               block = action.block, args = arguments, dependent = overlaps and action.is_dependent,
                               cooperative = action.is_cooperative },
                             false, launch_of[action.code])
      launch_of[action.code] = list[i]
    elseif action.operation then
      list[i] = steps.library { operation = action.operation, attributes = action.attributes, buffers = arguments }
    else
      list[i] = steps.copy { from = arguments[1], to = arguments[2], bytes = action.copy_bytes }
    end
  end
  return list
end

-- By an instance's tensors, then by function.
local evaluated = setmetatable({}, { __mode = "k" })

-- What a script's `reference` or `baseline` returns. A model's graph is worth building only once.
---@param build function
---@param tensors table<string, Buffer>
---@param shape table<string, integer>
---@return any
function generated.evaluate(build, tensors, shape)
  local known = evaluated[tensors] or {}
  evaluated[tensors], known[build] = known, known[build] or build(tensors, shape)
  return known[build]
end

-- The outputs of the task's graph: its reference's, or where that is a kernel or answers in files, its baseline's.
---@param task Task
---@param tensors table<string, Buffer>
---@param shape table<string, integer>
---@return Output[]?
local function graph_of(task, tensors, shape)
  for _, field in ipairs { "reference", "baseline" } do
    local returned = type(task[field]) == "function" and generated.evaluate(task[field], tensors, shape)
    if type(returned) == "table" and graph.is_value(select(2, next(returned))) and not steps.is_step(returned) then
      return check.blaming(task[field], generated.outputs, tensors, returned)
    end
  end
end

local PLAIN_DEFAULT = { block_threads = 256, vector_width = 4, tile_size = 64 }
-- A thread's part of a product's tile is held twice in registers.
local SUMS_PER_THREAD = 64

---@param outputs Output[]
---@param p table<string, any> like PLAIN_DEFAULT
---@param precision string
---@param device table
---@return Step[]
local function plain_steps(outputs, p, precision, device)
  local tensors, roots = graph.roots(outputs)
  return generated.steps(Lowering.run(rewrite.for_kernels(roots, {}), tensors, {
    real = precision == "fp64" and "f64" or "f32", widens = precision ~= "fp64", sm_count = device.sm_count,
    block_threads = p.block_threads, vector_width = p.vector_width, tile_size = p.tile_size, bounds_launches = true,
    calls = {},
  }))
end

-- The fields of a template's family that runs a region with plain kernels.
---@param is_searched boolean
---@return table
function generated.plain_family(is_searched)
  local family = { derived = { class = function(precision) return precision end } }
  function family.plan(p, _, region, device)
    return plain_steps({ { tensor = region.output, value = subgraph.written(region, region.output) } },
                       is_searched and p or PLAIN_DEFAULT, p.class, device)
  end
  if is_searched then
    family.params = { block_threads = { 128, 256, 512 }, vector_width = { 1, 2, 4 }, tile_size = { 32, 64, 128 } }
    family.default, family.constraints = PLAIN_DEFAULT, {
      has_tiles = function(tile_size, region)
        return tile_size == PLAIN_DEFAULT.tile_size or region.anchor.op == "matmul" or region.anchor.op == "conv"
      end,
      sums_fit_registers = function(block_threads, tile_size, region)
        return tile_size * tile_size <= block_threads * SUMS_PER_THREAD // (region.value_type == "f64" and 2 or 1)
      end,
    }
  end
  return family
end

local NEEDED = "a task needs a `plan`, or else a `reference` made of ref operators, from which one is generated"

-- By an instance's tensors, then by the method. A network is planned again for every assembly.
---@type table<table, table<string, { listing: ActionList, whole: Whole? }>>
local partitions = setmetatable({}, { __mode = "k" })

---@param task Task
---@param t table<string, Buffer>
---@param context { shape: table, device: table, precision: string }
---@param method string
---@return ActionList?, Whole?
local function partition_of(task, t, context, method)
  partitions[t] = partitions[t] or {}
  if not partitions[t][method] then
    local listing = auto.listing(graph_of(task, t, context.shape) or check.fail_at(task.tensors, NEEDED), {
      matchers = task.templates.matchers, precision = context.precision, device = context.device,
      is_literal = method == "literal", is_relaid = method == "relaid",
    })
    local whole = listing and #listing.actions == 1 and listing.actions[1].subgraph and
      { task = task, shape = context.shape, tensors = t, names = {} } or nil
    for i, place in ipairs(whole and listing.actions[1].places or {}) do whole.names[i] = place.tensor.name end
    partitions[t][method] = { listing = listing, whole = whole }
  end
  return partitions[t][method].listing, partitions[t][method].whole
end

-- The bytes that any plan of the task must move.
---@param instance Instance
---@return integer
function generated.least_traffic(instance)
  local tensors, roots = graph.roots(graph_of(instance.task, instance.named, instance.context.shape) or {})
  local bytes = traits.bytes_read(roots)
  for _, tensor in ipairs(tensors) do bytes = bytes + (tensor.role == "output" and tensor.bytes or 0) end
  return bytes
end

-- The regions that `auto` runs, as plain data. Every operator has a kernel, so none is uncovered.
---@param instance Instance
---@return table?
function generated.partition(instance)
  local task, regions = instance.task, {}
  if not task.templates then return nil end
  local listing, whole = partition_of(task, instance.named, instance.context, "tuned")
  for _, action in ipairs(listing.actions) do
    for _, sub in ipairs(action.subgraphs or { action.subgraph }) do
      regions[#regions + 1] = { template = action.subgraph and sub.template or "plain", type = sub.stored,
                                operators = subgraph.operators(sub), shape = sub.result.shape,
                                problem = action.subgraph and task.templates:problem_name(sub, whole) }
    end
  end
  return { regions = regions, uncovered = {} }
end

-- The fields of the family `auto`. Its methods after the first are for when that one fails: "relaid" gives maps the
-- other layout, "literal" rounds no more than the graph says, and "plain" is the whole graph in plain kernels. Stages
-- do not nest, so theirs is plain.
---@param task Task
---@return table
function generated.family(task)
  if type(task.reference) ~= "function" and not task.baseline then
    check.fail(NEEDED)
  end
  local function plan(p, s, t, device)
    if p.method == "plain" then
      return plain_steps(graph_of(task, t, s) or check.fail_at(task.tensors, NEEDED), PLAIN_DEFAULT, p.class, device)
    end
    local listing, whole = partition_of(task, t, { shape = s, device = device, precision = p.class }, p.method)
    if not listing then return steps.reject("this graph has only one layout") end
    return generated.steps(listing, function(sub, places) return task.templates:call(sub, places, whole) end,
                           device.arch >= 90)
  end
  return { params = { method = task.is_stage and { "plain" } or { "tuned", "relaid", "literal", "plain" } },
           plan = plan, derived = { class = function(precision) return precision end } }
end

return generated
