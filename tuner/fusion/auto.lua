-- The family `auto`: a graph as a list of calls, one for each region, on buffers that share memory.
local Calls = require "tuner.fusion.region_calls"
local branches = require "tuner.graph.branches"
local channels_last = require "tuner.graph.channels_last"
local concats = require "tuner.graph.concats"
local graph = require "tuner.graph.graph"
local joint_recurrences = require "tuner.graph.joint_recurrences"
local loops = require "tuner.graph.loops"
local matching = require "tuner.graph.matching"
local partition = require "tuner.graph.partition"
local sibling_products = require "tuner.graph.sibling_products"
local sibling_sums = require "tuner.graph.sibling_sums"
local simplify = require "tuner.graph.simplify"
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
local SMALL_COUNT, LEAST_SMALL = 1 << 14, 3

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

---@param roots Node[]
---@param options AutoOptions
---@return Node[]? nothing if another layout is asked for, and there is none
local function laid_out(roots, options)
  local is_possible, is_faster = channels_last.judge(roots, options.precision, options.device)
  if options.is_relaid and not is_possible then return nil end
  return is_faster ~= options.is_relaid and channels_last.run(roots, options.precision) or concats.share_moments(roots)
end

---@param roots Node[]
---@return Node[]
local function simplified(roots)
  roots = simplify.run(roots)
  local rolled = loops.roll_one(roots)
  return rolled and simplified(rolled) or roots
end

---@param outputs Output[]
---@param options AutoOptions
---@return ActionList? in which an action with a `subgraph` has a place for each leaf, and then one for the result
function auto.listing(outputs, options)
  local tensors, given = graph.roots(outputs)
  local real = options.precision == "fp64" and "f64" or "f32"
  local context = { precision = options.precision, device = options.device, is_literal = options.is_literal,
                    arithmetic = function(node) return types.is_wide(node.type) and "f64" or real end }
  local simple = options.is_literal and given or laid_out(sibling_sums.merge(simplified(given)), options)
  if not simple then return nil end
  local function is_taken_apart(node) return matching.is_taken_apart(node, options.matchers, context) end
  for _, pass in ipairs(options.is_literal and {} or { sibling_products, joint_recurrences }) do
    simple = pass.merge(simple, is_taken_apart)
  end
  local roots = matching.run(simple, options.matchers, context)
  local cut = partition.of(roots, {})
  local stored = storage_types(roots, cut, options)
  local writers, written, small = choose_writers(roots, tensors, cut, stored, options.is_literal), {}, {}
  for i, root in ipairs(roots) do
    if writers[i] then written[writers[i]] = tensors[i] end
    small[#small + 1] = not writers[i] and root.count <= SMALL_COUNT and i or nil
  end
  local calls, results = Calls.new(real, stored, concats.homes(cut, stored, written)), {}
  for _, i in ipairs(#small >= LEAST_SMALL and small or {}) do
    results[i] = calls:promise_small(roots[i], tensors[i], cut)
  end
  local order, roles = branches.side_by_side(cut)
  for _, region in ipairs(order) do
    calls:add_result(region.result, updates(region, written[region.result], cut.uses), roles[region])
  end
  for i, root in ipairs(roots) do
    results[i] = results[i] or writers[i] and calls:storage_of(writers[i]) or calls:add_output(root, tensors[i].type)
  end
  return calls:finish(results, tensors)
end

return auto
