-- LeNet-5 on 1 x 32 x 32 images: two 5 x 5 convolutions, each with ReLU and 2 x 2 max pooling, then three fully
-- connected layers. The families run from a cluster for each image, through one kernel with many images a block, to
-- stages that are tuned apart. No kernel has the batch or the classes compiled in.
local layers = require "lenet5.layers"
local tiles = require "lenet5.tiles"

local FEATURES = layers.FEATURES

-- Completes a task or a stage that runs some of the layers.
---@param list fun(s: table): LenetLayer[]
---@param ends fun(s: table): table, table its input and its output
---@param fields table
---@return table fields
local function running(list, ends, fields)
  function fields.tensors(s)
    local x, y = ends(s)
    return layers.declare(list(s), { x = x, y = y })
  end
  function fields.reference(t, s) return layers.reference(list(s), t) end
  function fields.input_sets(s, precision) return layers.input_sets(list(s), precision) end
  return fields
end

local function images(s) return input("f32", s.batch, 1, 32, 32) end

local function logits(s) return output("f32", s.batch, s.classes) end

local convolutions = stage(running(
  function() return layers.CONVOLUTIONS end,
  function(s) return images(s), output("f32", s.batch, FEATURES) end,
  { name = "convolutions", dimensions = { "batch" }, families = tiles.convolutions() }
))

local classifier = stage(running(
  function(s) return layers.dense(s.classes) end,
  function(s) return input("f32", s.batch, FEATURES), logits(s) end,
  { name = "classifier", dimensions = { "batch", "classes" }, families = tiles.classifier() }
))

local function one_layer(s)
  return { { name = "fc", shape = { s.outputs, s.inputs }, places = 1, is_linear = s.relu == 0 } }
end

local linear = stage(running(
  one_layer,
  function(s) return input("f32", s.batch, s.inputs), output("f32", s.batch, s.outputs) end,
  { name = "linear", dimensions = { "batch", "inputs", "outputs", "relu" }, families = tiles.linear(one_layer) }
))

-- Adds the task's weights and biases of these layers to a call's tensors.
---@param list LenetLayer[]
---@param t table
---@param tensors table
---@return table tensors
local function with_weights(list, t, tensors)
  for _, layer in ipairs(list) do
    for _, name in ipairs { layer.name .. ".weight", layer.name .. ".bias" } do
      tensors[name] = t[name]
    end
  end
  return tensors
end

local families = tiles.fused()
families.auto = auto

families.staged = {
  params = { dense_layers = { "fused", "apart" } },
  -- With fewer images than one tile holds, more launches can only add latency.
  constraints = { fills_a_tile = function(batch) return batch >= 8 end },
  hints = { { dense_layers = "apart" } },
  work = function(_, s) return layers.work(layers.all(s.classes), s.batch, 1) end,
  plan = function(p, s, t)
    local x, dense = scratch("f32", s.batch, FEATURES), layers.dense(s.classes)
    local calls = {
      convolutions { shape = { batch = s.batch }, tensors = with_weights(layers.CONVOLUTIONS, t, { x = t.x, y = x }) },
    }
    if p.dense_layers == "fused" then
      local shape = { batch = s.batch, classes = s.classes }
      return { calls, classifier { shape = shape, tensors = with_weights(dense, t, { x = x, y = t.y }) } }
    end
    for _, layer in ipairs(dense) do
      local outputs, inputs = table.unpack(layer.shape)
      local y = layer.is_linear and t.y or scratch("f32", s.batch, outputs)
      calls[#calls + 1] = linear {
        label = layer.name,
        shape = { batch = s.batch, inputs = inputs, outputs = outputs, relu = layer.is_linear and 0 or 1 },
        tensors = { x = x, y = y, ["fc.weight"] = t[layer.name .. ".weight"], ["fc.bias"] = t[layer.name .. ".bias"] },
      }
      x = y
    end
    return calls
  end,
}

families.per_image = {
  -- Blocks that share an image, and the threads of each.
  params = { ranks = { 1, 2, 4, 8, 16 }, threads = { 256, 512 } },
  derived = {
    -- The kernel asserts that this is its layout's size.
    shared_bytes = function(ranks)
      local slice, filters = round_up(FEATURES // ranks, 4), 6 + 6 * 16 // ranks
      local values = 5352 + slice + 120 * ranks + 28 * filters
      return ranks == 1 and 4 * values or 4 * (values + 120 * (slice + 84)) + 32
    end,
  },
  constraints = {
    has_clusters = function(ranks, device) return ranks == 1 or device.arch >= 90 end,
    portable_size = function(ranks, device) return ranks <= 8 or device.arch == 90 end,
    -- Sharing an image shortens its latency and adds to the work, so it pays only while multiprocessors are idle.
    has_room = function(ranks, batch, device) return ranks == 1 or ranks * batch <= 2 * device.sm_count end,
    shared_fits = function(shared_bytes, device) return shared_bytes <= device.max_shared_bytes end,
  },
  default = function(s, device)
    -- The fastest for one image on an H100. Only a few clusters this large find multiprocessors of their own.
    if device.arch == 90 and 16 * s.batch <= device.sm_count // 2 then
      return { ranks = 16, threads = 256 }
    end
    local ranks = device.arch >= 90 and 8 or 1
    while ranks > 1 and ranks * s.batch > device.sm_count do
      ranks = ranks // 2
    end
    return { ranks = (ranks > 2 or device.arch == 90) and ranks or 1, threads = 512 }
  end,
  hints = function(s, device)
    if s.batch > device.sm_count then
      return {}
    end
    return {
      { ranks = 16, threads = 256 }, { ranks = 16, threads = 512 }, { ranks = 8, threads = 512 },
      { ranks = 8, threads = 256 }, { ranks = 4, threads = 512 }, { ranks = 1, threads = 512 },
    }
  end,
  work = function(_, s) return layers.work(layers.all(s.classes), s.batch, 0) end,
  plan = function(p, s, t)
    return launch {
      source = "tasks/lenet5/per_image.cu",
      grid = s.batch * p.ranks,
      block = p.threads,
      cluster = p.ranks > 1 and p.ranks or nil,
      shared_bytes = p.shared_bytes,
      defines = { RANKS = p.ranks, THREADS = p.threads, SHARED_BYTES = p.shared_bytes },
      args = layers.arguments(layers.all(s.classes), t, s.classes),
    }
  end,
}

return task(running(
  function(s) return layers.all(s.classes) end,
  function(s) return images(s), logits(s) end,
  {
    name = "lenet5",
    description = "LeNet-5 on 1 x 32 x 32 images",
    shapes = { small = { batch = 1, classes = 10 }, large = { batch = 4096, classes = 20 } },
    families = families,
    default_family = "simt",
    general = {
      family = "simt",
      config = { images = 8, group = 4, warps = 7, thread_planes = 8, blocks_per_sm = 1, depth = 2 },
    },
  }
))
