-- Recognises the reductions after a convolution that can be taken of a box of its outputs: pools whose windows do not
-- overlap, statistics and norms over channels or rows, and statistics over all places. finisher.lua runs them.
local statistics = require "templates.statistics"

local stages = {}

---@class Stage
---@field kind "pool"|"channels"|"normalise_channels"|"normalise_rows"|"planes"
---@field given Node the convolution, or what the stage before makes
---@field terms Node what is reduced: elementwise operators on `given`
---@field operators integer how many of those there are
---@field state string its type in kernels/templates/statistics.cuh
---@field divisor? number
---@field window? integer[] of a pool
---@field form? string what a norm applies
---@field lines? integer of a statistic over places
---@field repeats? integer images that each of those has a piece in
---@field keeps_terms? boolean the result is the terms, and then their moments

---@class Chain
---@field conv Node
---@field stages Stage[]
---@field last Node what the last of them makes
---@field sides Node[] what else the stages read
---@field places integer[] depth, height and width after the last stage

local MOST_STAGES, MOST_TAPS_IN_A_LAYER = 3, 64
local FOLDS = { max = "max", min = "min", sum = "sum", mean = "sum" }
local LAST = { channels = true, planes = true }
local FLOATS = { f32 = true, f16 = true, bf16 = true }

---@param sizes integer[]
---@param first integer the place of the first that counts
---@param last? integer
---@return integer[] three of them, with ones in front
local function in_three(sizes, first, last)
  last = last or #sizes
  return table.move(sizes, first, last, 3 - (last - first), { 1, 1, 1 })
end

---@param sizes integer[] three
---@return integer
local function volume(sizes)
  return sizes[1] * sizes[2] * sizes[3]
end

---@param node Node
---@return Node? what it reduces or normalises, if it does
local function terms_of(node)
  local x = node.inputs[1]
  if node.op == "reduce" and x.op == "windows" then return x.inputs[1] end
  return (statistics.form_of(node) or node.op == "with_moments" or statistics.of(node)) and x or nil
end

---@param node Node
---@param window integer[]
---@return table?
local function pool_of(node, window)
  local kind = node.attributes.kind
  if node.op ~= "reduce" or not FOLDS[kind] or window[2] * window[3] > MOST_TAPS_IN_A_LAYER then return nil end
  return { kind = "pool", state = FOLDS[kind], window = window, divisor = kind == "mean" and volume(window) or 1 }
end

---@param node Node a reduction of windows
---@param chain Chain
---@param context table
---@return table?
local function windows_stage(node, chain, context)
  local windows = node.inputs[1]
  local geometry, x = windows.attributes, windows.inputs[1]
  if node.attributes.dim < #node.shape or geometry.dilation or context.uses(windows) > 1 then return nil end
  for i, size in ipairs(geometry.size) do
    local outputs = windows.shape[i + 2]
    if geometry.padding[i] > 0 or outputs ~= x.shape[i + 2] // size or outputs > 1 and geometry.stride[i] ~= size then
      return nil
    end
  end
  return table.concat(in_three(x.shape, 3), " ") == table.concat(chain.places, " ") and
    pool_of(node, in_three(geometry.size, 1)) or nil
end

---@param sizes table<string, integer> of some lines
---@param chain Chain
---@return boolean
local function is_over_channels(sizes, chain)
  return sizes.length == chain.conv.shape[2] and sizes.inner == volume(chain.places) and
    chain.conv.attributes.groups == 1
end

---@param node Node
---@param chain Chain
---@return table?
local function statistic_stage(node, chain)
  local is_kept = node.op == "with_moments"
  node = is_kept and node.definition.inputs[2].inputs[1] or node
  local found, x, places = statistics.of(node), node.inputs[1], chain.places
  local sizes, plane = found.sizes, volume(places)
  local stage = { state = found.state, divisor = found.divisor, kind = "planes", lines = sizes.outer, repeats = 1 }
  -- Which of two close channels wins is up to the product's rounding, so such a region could not be validated.
  if found.operand ~= x or sizes.length == 1 or node.op == "argmax" or node.op == "argmin" then return nil end
  if node.op == "moments" then
    stage.lines, stage.repeats, stage.keeps_terms = x.shape[2], x.shape[1], is_kept
    return x.shape[3] % plane == 0 and stage or nil
  elseif is_over_channels(sizes, chain) then
    return { kind = "channels", state = found.state, divisor = found.divisor }
  elseif sizes.inner == 1 and sizes.length % plane == 0 then
    return (node.op == "var" or FOLDS[node.attributes.kind]) and stage or nil
  end
  for dim, inner in ipairs { places[2] * places[3], places[3], 1 } do
    local window = { 1, 1, 1 }
    window[dim] = sizes.length
    if sizes.inner == inner and places[dim] % sizes.length == 0 then return pool_of(node, window) end
  end
end

---@param node Node
---@param chain Chain
---@return table?
local function norm_stage(node, chain)
  local sizes = statistics.sizes(node.shape, node.attributes.dim or 2)
  local stage = {}
  stage.form, stage.state = statistics.form_of(node)
  stage.kind = is_over_channels(sizes, chain) and "normalise_channels" or
    sizes.inner == 1 and sizes.length == chain.places[3] and "normalise_rows"
  return stage.kind and stage or nil
end

---@param chain Chain
---@param node Node
---@param given Node
---@param context table
---@return Chain? that goes on to `node`
local function extended(chain, node, given, context)
  local terms, last = terms_of(node), chain.stages[#chain.stages]
  local operators, sides = statistics.between(terms, given, context)
  if not operators or last and LAST[last.kind] or not FLOATS[terms.type] or context.arithmetic(terms) ~= "f32" then
    return nil
  end
  local recognise = terms ~= node.inputs[1] and windows_stage or statistics.form_of(node) and norm_stage or
    statistic_stage
  local stage = recognise(node, chain, context)
  if not stage then return nil end
  stage.given, stage.terms, stage.operators, chain.last = given, terms, operators, node
  table.insert(chain.stages, stage)
  table.move(sides, 1, #sides, #chain.sides + 1, chain.sides)
  for dim, size in ipairs(stage.window or {}) do chain.places[dim] = chain.places[dim] // size end
  return chain
end

---@param node Node
---@param context table
---@param most? integer stages
---@return Chain? from a convolution that nothing else reads to `node`
function stages.ending_in(node, context, most)
  if node.op == "conv" or node.op == "conv_transpose" then
    return { conv = node, last = node, stages = {}, sides = {}, places = in_three(node.shape, 3) }
  end
  local terms = most ~= 0 and terms_of(node)
  for _, given in ipairs(terms and statistics.sources_of(terms) or {}) do
    local chain = stages.ending_in(given, context, (most or MOST_STAGES) - 1)
    chain = chain and extended(chain, node, given, context)
    if chain then return chain end
  end
end

---@param conv Node
---@return integer[] its depth, height and width
function stages.places_of(conv)
  return in_three(conv.shape, 3)
end

return stages
