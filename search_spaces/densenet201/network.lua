-- A DenseNet without bottlenecks: a stem, blocks of dense layers with transitions between them, and a classifier.
-- Weights have the names of the state dict in torch_models/densenet201.py.

local joints = require "densenet201.joints"
local layers = require "densenet201.layers"
local parts = require "densenet201.parts"

local stem, transition, head = joints.stem, joints.transition, joints.head

local STEM_NORM, STEM_WEIGHT, HEAD_NORM, HEAD_LINEAR = "features.1", "features.0.weight", "final_bn", "classifier"

---Each block has `channels` at its start and `grown` at its end, and the names of its tensors.
---@param depths integer[]
---@return table[]
local function describe_blocks(depths)
  local blocks = {}
  for i, depth in ipairs(depths) do
    local channels = i == 1 and stem.CHANNELS or blocks[i - 1].grown // 2
    local block = { channels = channels, grown = channels + parts.GROWTH * depth, layers = {} }
    for layer = 1, depth do
      local name = ("dense_blocks.%d.layers.%d"):format(i - 1, layer - 1)
      block.layers[layer] = {
        norm = name .. ".0", weight = name .. ".2.weight", channels = channels + parts.GROWTH * (layer - 1),
      }
    end
    if i > 1 then
      local name = ("transition_layers.%d.transition"):format(i - 2)
      blocks[i - 1].transition = { norm = name .. ".0", weight = name .. ".2.weight" }
    end
    blocks[i] = block
  end
  return blocks
end

---The calls for one block's layers, `group` of them in each.
---@param label string
---@param block table
---@param group integer
---@param map table the sizes of the block's feature map
---@param features table
---@param t table<string, table>
---@return table[]
local function block_calls(label, block, group, map, features, t)
  local calls = {}
  for first = 1, #block.layers, group do
    local count, channels = math.min(group, #block.layers - first + 1), block.layers[first].channels
    local bound = { x = features, y = features:at(channels * map.n * map.size * map.size) }
    for i = 1, count do
      local layer = block.layers[first + i - 1]
      parts.bind_norm(bound, "layer" .. i .. ".norm", t, layer.norm)["layer" .. i .. ".weight"] = t[layer.weight]
    end
    calls[#calls + 1] = layers.stage {
      label = count == #block.layers and label or ("%s.layers%d-%d"):format(label, first, first + count - 1),
      shape = parts.merge({ channels = channels, layers = count }, map), tensors = bound,
    }
  end
  return calls
end

---@param blocks table[]
---@param image_size integer
---@param p table
---@param s table
---@param t table<string, table>
---@return table[]
local function plan(blocks, image_size, p, s, t)
  local map = { n = s.batch, size = stem.output_size(image_size), half = p.features == "f16" and 1 or 0 }
  local features = parts.features(scratch, map, blocks[1].grown, map.size)
  local calls = {
    stem.stage {
      shape = { n = s.batch, size = image_size, half = map.half },
      tensors = parts.bind_norm({ x = t.x, weight = t[STEM_WEIGHT], y = features }, "norm", t, STEM_NORM),
    },
  }
  for i, block in ipairs(blocks) do
    calls[#calls + 1] = block_calls("block" .. i, block, p.group, map, features, t)
    local shape, bound = parts.merge({ channels = block.grown }, map), { x = features }
    if block.transition then
      map.size = map.size // 2
      features = parts.features(scratch, map, blocks[i + 1].grown, map.size)
      bound.weight, bound.y = t[block.transition.weight], features
      calls[#calls + 1] = transition.stage {
        label = "transition" .. i, shape = shape, tensors = parts.bind_norm(bound, "norm", t, block.transition.norm),
      }
    else
      shape.classes, bound.y = s.classes, t.y
      bound["linear.weight"], bound["linear.bias"] = t[HEAD_LINEAR .. ".weight"], t[HEAD_LINEAR .. ".bias"]
      calls[#calls + 1] = head.stage { shape = shape, tensors = parts.bind_norm(bound, "norm", t, HEAD_NORM) }
    end
  end
  return calls
end

---@param blocks table[]
---@param image_size integer
---@param s table
---@return table<string, table>
local function declare(blocks, image_size, s)
  local tensors = { x = input("f32", s.batch, 3, image_size, image_size), y = output("f32", s.batch, s.classes) }
  stem.declare(tensors, STEM_NORM, STEM_WEIGHT)
  for _, block in ipairs(blocks) do
    for _, layer in ipairs(block.layers) do
      layers.declare(tensors, layer.norm, layer.weight, layer.channels)
    end
    if block.transition then
      transition.declare(tensors, block.transition.norm, block.transition.weight, block.grown)
    end
  end
  return head.declare(tensors, HEAD_NORM, HEAD_LINEAR, { channels = blocks[#blocks].grown, classes = s.classes })
end

---@param blocks table[]
---@param t table<string, table>
---@return table logits
local function apply(blocks, t)
  local x = stem.apply(t.x, t, STEM_NORM, STEM_WEIGHT)
  for _, block in ipairs(blocks) do
    for _, layer in ipairs(block.layers) do
      x = layers.grow(x, t, layer.norm, layer.weight)
    end
    if block.transition then
      x = transition.apply(x, t, block.transition.norm, block.transition.weight)
    end
  end
  return head.apply(x, t, HEAD_NORM, HEAD_LINEAR)
end

---Completes a task whose shapes have `batch` and `classes`.
---@param depths integer[] the layers of each block; each transition must get a multiple of 128 channels
---@param fields table
---@param image_size? integer even, and such that every transition gets a map of even size; 224 by default
---@return table task
return function(depths, fields, image_size)
  image_size = image_size or 224
  local blocks = describe_blocks(depths)
  local staged = {
    params = {
      -- The type of the feature maps between the layers.
      features = { "f32", "f16" },
      -- The most layers in a stage: a whole block, or parts that can each have their own variant.
      group = { 48, 16 },
    },
    constraints = { suits_class = function(features, precision) return features == "f32" or precision == "fp16" end },
    default = function(_, _, precision)
      return { features = precision == "fp16" and "f16" or "f32", group = precision == "tf32" and 16 or 48 }
    end,
    plan = function(p, s, t) return plan(blocks, image_size, p, s, t) end,
  }
  return task(parts.merge(fields, {
    tensors = function(s) return declare(blocks, image_size, s) end,
    reference = function(t) return { y = apply(blocks, t) } end,
    families = { auto = auto, staged = staged },
    default_family = "staged",
  }))
end
