-- The plans that the libraries help to run: the float64 reference, and the baselines.
local Lowering = require "tuner.fusion.lowering"
local calls = require "references.calls"
local graph = require "tuner.graph.graph"
local methods = require "references.methods"
local rewrite = require "tuner.graph.rewrite"
local rounding = require "tuner.graph.rounding"
local slicing = require "tuner.graph.slicing"

local references = {}

-- Each baseline is compiled, validated and timed in every run.
local BASELINE_LIMIT = 4
-- Of attention that the reference holds at once: 2 GB in float64.
local MOST_SCORES = 1 << 28
-- Vectors make a kernel's code up to 16 times as long. For the small layers of a network, writing and compiling that
-- takes far longer than it saves.
local NETWORK_NODES, LEAST_FOR_VECTORS = 500, 1 << 24
-- float32 cannot hold these.
local WIDE_TYPES = { f64 = true, i32 = true, u32 = true, i64 = true, u64 = true }

---@param roots Node[]
---@param targets table[]
---@param method Method
---@param device { sm_count: integer }
---@param place? table
---@param least_for_vectors? integer
---@return ActionList
local function lower(roots, targets, method, device, place, least_for_vectors)
  return Lowering.run(rewrite.for_kernels(roots, calls), targets, {
    real = method.math == "fp64" and "f64" or "f32", widens = method.widens or false, sm_count = device.sm_count,
    block_threads = 256, vector_width = 4, rounding = place, calls = calls, math = method.math, cooperates = true,
    conv_type = methods.NARROW_TYPES[method.math], channels_last = method.channels_last, own_types = method.own_types,
    least_for_vectors = least_for_vectors,
  })
end

---@param outputs Output[]
---@param device { sm_count: integer }
---@param place table the buffer that tells its kernels how to round
---@param is_region? boolean
---@return ActionList that writes each output tensor's `expected`
function references.reference(outputs, device, place, is_region)
  local tensors, roots = graph.roots(outputs)
  local targets = {}
  for i, tensor in ipairs(tensors) do targets[i] = tensor.expected end
  local defined = slicing.run(rewrite.define(roots), MOST_SCORES)
  local is_of_network = is_region or #graph.order(defined) >= NETWORK_NODES
  return lower(rounding.mark(defined), targets, { math = "fp64" }, device, place,
               is_of_network and LEAST_FOR_VECTORS or nil)
end

---@param outputs Output[]
---@param precision string
---@param device { sm_count: integer }
---@return { label: string, lower: fun(): ActionList }[] alternatives that write the output tensors
function references.baselines(outputs, precision, device)
  local tensors, roots = graph.roots(outputs)
  local convolves, widens = false, false
  for _, node in ipairs(graph.order(rewrite.define(roots))) do
    convolves = convolves or node.op == "conv"
    widens = widens or WIDE_TYPES[node.attributes.type] or node.op == "arange"
  end
  for _, tensor in ipairs(tensors) do widens = widens or WIDE_TYPES[tensor.type] end
  local baselines, seen = {}, {}
  for _, method in ipairs(methods.of_class(precision, convolves)) do
    if #baselines == BASELINE_LIMIT then break end
    method.widens = widens and precision ~= "fp64"
    local rewritten = methods.apply(roots, method)
    local label = methods.label(rewritten, method)
    if not seen[label] then
      seen[label] = true
      table.insert(baselines, { label = label,
                                lower = function() return lower(rewritten, tensors, method, device) end })
    end
  end
  return baselines
end

return references
