-- The family `auto`: a graph as a list of calls, one for each region, on buffers that share memory.
local Builder = require "tuner.fusion.plan_builder"
local Region = require "tuner.fusion.region"
local channels_last = require "tuner.graph.channels_last"
local concats = require "tuner.graph.concats"
local expression = require "tuner.fusion.expression"
local graph = require "tuner.graph.graph"
local index = require "tuner.fusion.index"
local kernels = require "tuner.fusion.kernels"
local launch = require "tuner.fusion.launch"
local matching = require "tuner.graph.matching"
local partition = require "tuner.graph.partition"
local sibling_products = require "tuner.graph.sibling_products"
local sibling_sums = require "tuner.graph.sibling_sums"
local simplify = require "tuner.graph.simplify"
local subgraph = require "tuner.graph.subgraph"
local types = require "tuner.graph.types"

---@class AutoOptions
---@field matchers Matcher[]
---@field precision string
---@field device table
---@field is_literal boolean no identity is applied, and no value is stored in 16 bits between regions
---@field is_relaid boolean maps have the layout that is expected to be the slower

local auto = {}

local NARROW = { f16 = true, bf16 = true }
-- A map of up to so many elements costs only its launch. From a few such outputs on, as batch norms' running statistics
-- are, they share launches.
local SMALL_COUNT, LEAST_SMALL, MOST_IN_A_LAUNCH, MOST_POINTERS = 1 << 14, 3, 48, 256

---A 16-bit value is stored as such where separate library calls would store it too: on its way to another anchor.
---Statistics stay wide, since they are small and their errors reach many elements.
---@param roots Node[]
---@param cut Partition
---@param options AutoOptions
---@return table<Node, string> for each region's result
local function storage_types(roots, cut, options)
  local order, feeds, stored = graph.order(roots), {}, {}
  for i = #order, 1, -1 do
    local node = order[i]
    local region, type = cut.region_of[node], node.type
    for _, input in ipairs(node.inputs) do feeds[input] = feeds[input] or feeds[node] or node.op == "anchor" end
    if region and types.is_integer(type) then
      stored[node] = type == "bool" and type or "i64"
    elseif region then
      local pattern = region.anchor.pattern
      local is_statistic = pattern and pattern.op ~= "matmul" and pattern.op ~= "conv" and
        partition.UNROLLED_LENGTH * pattern.count < pattern.inputs[1].count
      stored[node] = (type == "f64" or options.precision == "fp64") and "f64" or
        NARROW[type] and not options.is_literal and feeds[node] and not is_statistic and type or "f32"
    end
  end
  return stored
end

---A region writes an output itself if no other reads its result, or if they would read the same type anyway.
---@param roots Node[]
---@param tensors Buffer[]
---@param cut Partition
---@param stored table<Node, string> changed to the outputs' types
---@param is_literal boolean
---@return table<integer, Node> by output, the result that is written there
local function choose_writers(roots, tensors, cut, stored, is_literal)
  local writers, taken = {}, {}
  for i, node in ipairs(roots) do
    local is_shared = cut.uses[node] > 1
    while node.op == "reshape" and not cut.region_of[node] do
      node = node.inputs[1]
      is_shared = is_shared or cut.uses[node] > 1
    end
    local type = tensors[i].type
    local keeps_value = type == stored[node] or type == node.type and types.is_float(type) and not is_literal
    if cut.region_of[node] and not taken[node] and (keeps_value or not is_shared and node.op ~= "concat") then
      writers[i], taken[node], stored[node] = node, true, type
    end
  end
  return writers
end

---The buffers that a map reads elsewhere than at the element that it is about to write.
---@param sub Subgraph
---@param pointers Pointer[]
---@return table<LoweredBuffer, boolean>
local function read_out_of_place(sub, pointers)
  local locate, storages = Region.locator(sub)
  local strides, moved, found = index.strides(sub.result.shape), {}, {}
  for _, read in ipairs(expression.reads(locate, sub.result)) do
    local stays = read.regular and read.offset == 0
    for dim, size in ipairs(sub.result.shape) do stays = stays and (size == 1 or read.strides[dim] == strides[dim]) end
    moved[read.storage] = moved[read.storage] or not stays
  end
  for i, storage in ipairs(storages) do found[pointers[i].buffer] = found[pointers[i].buffer] or moved[storage] end
  return found
end

---Whether a region can be written over its first operand: the inout tensor that it replaces, which nothing else reads.
---@param region Cut
---@param tensor Buffer? the output that it writes
---@param uses table<Node, integer>
---@return boolean
local function updates(region, tensor, uses)
  local match, old = region.anchor.match, region.anchor.inputs[1]
  if not (match and match.updates and tensor) or region.result ~= region.anchor then return false end
  while old.op == "reshape" and uses[old] == 1 do old = old.inputs[1] end
  return old.tensor == tensor and uses[old] == 1
end

---@param whole Node a concatenation
---@param part Node
---@return { rows: integer, pitch: integer }? nothing where the part has no gaps
local function window_in(whole, part)
  local rows = graph.product(graph.part(whole.shape, 1, whole.attributes.dim - 1))
  return rows > 1 and part.count < whole.count and { rows = rows, pitch = whole.count // rows } or nil
end

---@alias SmallOutput { node: Node, tensor: Buffer, target: Storage }

---Writes the outputs in plain kernels that run side by side.
---@param builder Builder
---@param outputs SmallOutput[]
---@param locate Locator
---@param stored_as fun(node: Node): string?, Home?
---@param real string
local function add_small_outputs(builder, outputs, locate, stored_as, real)
  local context = { widens = real ~= "f64", block_threads = 128, vector_width = 1, sm_count = 1, tile_size = 1,
                    locate = locate }
  local parts, hazards, subgraphs, pointer_count = {}, {}, {}, 0
  for i, output in ipairs(outputs) do
    local part = kernels.map(context, output.node, output.target)
    for _, pointer in ipairs(part.pointers) do
      local buffer = pointer.buffer
      hazards[buffer] = hazards[buffer] or part.not_in_place[buffer] or buffer.tensor ~= output.tensor
    end
    parts[#parts + 1], pointer_count = part, pointer_count + #part.pointers
    subgraphs[#parts] = subgraph.cut(output.node, output.tensor.type, stored_as)
    if i == #outputs or #parts == MOST_IN_A_LAUNCH or pointer_count > MOST_POINTERS then
      local joined = launch.side_by_side(parts)
      joined.not_in_place, joined.subgraphs = hazards, subgraphs
      builder:add(joined)
      parts, hazards, subgraphs, pointer_count = {}, {}, {}, 0
    end
  end
end

---@param roots Node[]
---@param options AutoOptions
---@return Node[]? nothing if another layout is asked for, and there is none
local function laid_out(roots, options)
  local is_possible, is_faster = channels_last.judge(roots, options.precision, options.device)
  if options.is_relaid and not is_possible then return nil end
  return is_faster ~= options.is_relaid and channels_last.run(roots, options.precision) or concats.share_moments(roots)
end

---@param outputs Output[]
---@param options AutoOptions
---@return ActionList? in which an action with a `subgraph` has a place for each leaf, and then one for the result
function auto.listing(outputs, options)
  local tensors, given = graph.roots(outputs)
  local real = options.precision == "fp64" and "f64" or "f32"
  local context = { precision = options.precision, device = options.device, is_literal = options.is_literal,
                    arithmetic = function(node) return types.is_wide(node.type) and "f64" or real end }
  local simple = options.is_literal and given or laid_out(sibling_sums.merge(simplify.run(given)), options)
  if not simple then return nil end
  simple = options.is_literal and simple or sibling_products.merge(simple, options.matchers, context)
  local roots = matching.run(simple, options.matchers, context)
  local cut, builder, wholes = partition.of(roots, {}), Builder.new(real), {}
  local stored = storage_types(roots, cut, options)
  local writers = choose_writers(roots, tensors, cut, stored, options.is_literal)
  local written, results = {}, {}
  for i, writer in pairs(writers) do written[writer] = tensors[i] end
  local homes, storages = concats.homes(cut, stored, written), {}
  local function storage_of(node)
    return node.tensor and { buffer = builder:buffer_of(node.tensor), offset = 0, shape = node.shape,
                             strides = index.strides(node.shape) } or storages[node]
  end
  local function stored_as(node)
    local storage = storage_of(node)
    return storage and storage.buffer.type, homes.of[node]
  end
  local function place(node, type, home)
    if not home then return Builder.allocate(type, node.shape) end
    local whole = home.whole
    wholes[whole] = wholes[whole] or Builder.allocate(stored[whole], whole.shape)
    return { buffer = wholes[whole].buffer, offset = home.start * wholes[whole].strides[whole.attributes.dim],
             shape = node.shape, strides = wholes[whole].strides }
  end
  local function add_region(result, target, home, is_in_place)
    local sub, sources = subgraph.cut(result, target.buffer.type, stored_as)
    local pointers, reads_inout = {}, false
    for i, source in ipairs(sources) do
      pointers[i] = { buffer = (wholes[source] or storage_of(source)).buffer, offset = 0 }
      reads_inout = reads_inout or source.tensor and source.tensor.role == "inout"
    end
    if is_in_place then
      sub.is_in_place, sub.leaves[1].attributes.name, target.buffer = true, "y", pointers[1].buffer
    end
    pointers[#sources + 1], sub.window = target, home and window_in(home.whole, result)
    builder:add { subgraph = sub, pointers = pointers, not_in_place = reads_inout and not home and
                    sub.template == "map" and read_out_of_place(sub, pointers) or nil }
    return target
  end
  for _, region in ipairs(cut.regions) do
    local result, home = region.result, homes.of[region.result]
    local target = place(result, stored[result], home)
    for _, copy in ipairs(homes.copies[result] or {}) do
      add_region(copy.part, place(copy.part, nil, copy.home), copy.home, false)
    end
    storages[result] = homes.copies[result] and target or
      add_region(result, target, home, updates(region, written[result], cut.uses))
  end
  local small, is_small = {}, {}
  for i, root in ipairs(roots) do
    if not writers[i] and root.count <= SMALL_COUNT then
      is_small[i] = { node = root, tensor = tensors[i], target = Builder.allocate(tensors[i].type, root.shape) }
      small[#small + 1] = is_small[i]
    end
  end
  for i, root in ipairs(roots) do
    results[i] = (storages[writers[i]] or #small >= LEAST_SMALL and is_small[i] and is_small[i].target or
      add_region(root, place(root, tensors[i].type))).buffer
  end
  add_small_outputs(builder, #small >= LEAST_SMALL and small or {}, storage_of, stored_as, real)
  for i, buffer in ipairs(results) do
    if not buffer.tensor then builder:deliver(buffer, tensors[i]) end
  end
  return builder:finish()
end

return auto
