-- The families that give each block several images: the convolutions alone, fully connected layers alone, or both in
-- one kernel. Each comes as `simt`, with fp32 multiply-adds, and as `mma`, on tensor cores.
-- The kernels assert that the shared bytes counted here are their layouts' sizes.
local layers = require "lenet5.layers"

local WARP, WARP_OUTPUTS = 32, 16
local SYSTEM_SHARED_BYTES = 1024 -- what the driver keeps for each block
local DENSE_IMAGES, DEPTHS = { 8, 16, 32 }, { 2, 3, 5 }

local tiles = {}

---@param base table
---@param changes table
---@return table
local function with(base, changes)
  local result = {}
  for _, fields in ipairs { base, changes } do
    for name, value in pairs(fields) do
      result[name] = value
    end
  end
  return result
end

---@param precision string
---@return integer
local function tensor_parts(precision)
  return precision == "fp32" and 2 or 1
end

---@param images integer
---@param count integer activations of each
---@return integer
local function activation_bytes(images, count)
  return 4 * images * (round_up(count - 16, 32) + 16)
end

---@param images integer
---@return integer
local function hidden_bytes(images)
  return activation_bytes(images, 120) + activation_bytes(images, 84)
end

-- The fewest images a block that need no more than one block on each multiprocessor, or else the most.
---@param choices integer[] ascending
---@param batch integer
---@param device table
---@return integer
local function images_to_fill(choices, batch, device)
  for _, images in ipairs(choices) do
    if batch <= images * device.sm_count then
      return images
    end
  end
  return choices[#choices]
end

local RESIDENT = {
  threads_fit = function(warps, blocks_per_sm, device)
    return WARP * warps * blocks_per_sm <= device.max_threads_per_sm
  end,
  shared_fits = function(shared_bytes, blocks_per_sm, device)
    return shared_bytes <= device.max_shared_bytes and
      blocks_per_sm * (shared_bytes + SYSTEM_SHARED_BYTES) <= device.shared_bytes_per_sm
  end,
  -- A quarter of the registers serves each fourth warp.
  registers_fit = function(registers, warps, blocks_per_sm, device)
    return registers * WARP * round_up(warps * blocks_per_sm, 4) <= device.registers_per_sm
  end,
}

-- What the two methods of convolving bring to a family. `starts(images)` lists configurations, best first.
local METHODS = {}

METHODS.simt = {
  params = {
    warps = { 4, 7, 8, 13, 16 },
    -- Images whose maps are in shared memory at once, and outputs of conv2 that a thread computes together.
    group = { 1, 2, 4, 8, 16, 32 },
    thread_planes = { 4, 8, 16 },
  },
  derived = {
    parts = function() return 0 end,
    convolution_bytes = function(group) return round_up(4 * (2576 + 1202 * group), 16) end,
    convolution_registers = function(thread_planes) return thread_planes == 16 and 128 or 96 end,
  },
  constraints = {
    whole_groups = function(images, group) return images % group == 0 end,
    threads_have_work = function(warps, group, thread_planes)
      return WARP * warps <= 2 * layers.FEATURES * group // thread_planes
    end,
  },
  defines = function(p) return { GROUP = p.group, THREAD_PLANES = p.thread_planes } end,
  starts = function(images)
    return {
      { images = images, group = images, warps = 13, thread_planes = math.max(images // 2, 4), blocks_per_sm = 1 },
      { images = math.min(images, 16), group = 8, warps = 7, thread_planes = 16, blocks_per_sm = 2 },
      { images = 8, group = 8, warps = 4, thread_planes = 8, blocks_per_sm = 4 },
      { images = 8, group = 4, warps = 7, thread_planes = 8, blocks_per_sm = 1 },
    }
  end,
}

METHODS.mma = {
  params = {
    warps = { 4, 8, 12, 16, 32 },
    -- Rows of conv1 and tiles of conv2 whose instructions are interleaved.
    map_rows = { 1, 2, 7 },
    tile_unroll = { 1, 7 },
  },
  derived = {
    parts = tensor_parts,
    convolution_bytes = function(parts, warps) return parts * (7168 + 3072 * warps) + 112 end,
    convolution_registers = function(parts, map_rows)
      return map_rows == 7 and 128 * parts - 8 or parts == 2 and 128 or 80
    end,
  },
  constraints = { warps_have_work = function(warps, images) return warps <= math.max(images, 4) end },
  defines = function(p) return { MAP_ROWS = p.map_rows, TILE_UNROLL = p.tile_unroll } end,
  starts = function(images)
    local warps = math.min(math.max(images, 4), 16)
    local best = { images = images, warps = warps, blocks_per_sm = 1, map_rows = 2, tile_unroll = 1 }
    local half = with(best, { images = math.min(images, 16), warps = 8 })
    return {
      best, with(best, { warps = 12 }), with(half, { blocks_per_sm = 2 }), with(best, { map_rows = 1 }),
      with(best, { warps = 8 }), with(best, { warps = 8, map_rows = 7, tile_unroll = 7 }),
      with(best, { tile_unroll = 7 }), half, with(best, { images = 8, warps = 4 }),
    }
  end,
}

-- Makes the first start that the device has room for the default, and the others hints.
---@param family table
---@param method table
---@param shared_bytes fun(start: table, convolution_bytes: integer): integer
---@param extra fun(precision: string): table for every start
---@return table family
local function add_starts(family, method, shared_bytes, extra)
  local function starts(s, device, precision)
    local fitting = {}
    for _, start in ipairs(method.starts(images_to_fill(family.params.images, s.batch, device))) do
      local bytes = start.group and method.derived.convolution_bytes(start.group) or
        method.derived.convolution_bytes(tensor_parts(precision), start.warps)
      if RESIDENT.shared_fits(shared_bytes(start, bytes), start.blocks_per_sm, device) then
        fitting[#fitting + 1] = with(start, extra(precision))
      end
    end
    return fitting
  end
  function family.default(s, device, precision) return starts(s, device, precision)[1] end
  function family.hints(s, device, precision) return { table.unpack(starts(s, device, precision), 2) } end
  return family
end

---@param p table
---@return table
local function dense_defines(p)
  return {
    THREADS = WARP * p.warps, IMAGES = p.images, DEPTH = p.depth, DENSE_PARTS = p.dense_parts,
    SHARED_BYTES = p.shared_bytes,
  }
end

---@param method table
---@param p table
---@return table
local function convolution_defines(method, p)
  return with(method.defines(p), {
    THREADS = WARP * p.warps, PARTS = p.parts, BLOCKS_PER_SM = p.blocks_per_sm, SHARED_BYTES = p.shared_bytes,
  })
end

---@param make fun(name: string): table
---@return table families
local function both_methods(make)
  return { simt = make("simt"), mma = make("mma") }
end

-- From images to features.
---@return table families
function tiles.convolutions()
  return both_methods(function(name)
    local method = METHODS[name]
    return add_starts({
      params = with(method.params, { images = { 1, 2, 4, 8, 16, 32 }, blocks_per_sm = { 1, 2, 4 } }),
      derived = with(method.derived, {
        shared_bytes = function(convolution_bytes) return convolution_bytes end,
        registers = function(convolution_registers) return convolution_registers end,
      }),
      constraints = with(method.constraints, RESIDENT),
      work = function(p, s) return layers.work(layers.CONVOLUTIONS, s.batch, p.parts) end,
      plan = function(p, s, t)
        return launch {
          source = "tasks/lenet5/features.cu", grid = ceil_div(s.batch, p.images), block = WARP * p.warps,
          shared_bytes = p.shared_bytes, defines = convolution_defines(method, p),
          args = layers.arguments(layers.CONVOLUTIONS, t, s.batch, p.images),
        }
      end,
    }, method, function(_, bytes) return bytes end, function() return {} end)
  end)
end

---@param images integer
---@param convolution_bytes integer
---@return integer
local function fused_bytes(images, convolution_bytes)
  return activation_bytes(images, layers.FEATURES) + math.max(convolution_bytes, hidden_bytes(images))
end

-- From images to logits.
---@return table families
function tiles.fused()
  return both_methods(function(name)
    local method = METHODS[name]
    return add_starts({
      params = with(method.params, { images = DENSE_IMAGES, blocks_per_sm = { 1, 2, 4 }, depth = DEPTHS }),
      derived = with(method.derived, {
        dense_parts = function(parts, device) return device.arch >= 80 and parts or 0 end,
        shared_bytes = fused_bytes,
        registers = function(convolution_registers, dense_parts, images, depth)
          return math.max(convolution_registers, 32 + 8 * depth + (dense_parts == 0 and 2 or 1) * images)
        end,
      }),
      constraints = with(method.constraints, RESIDENT),
      work = function(p, s) return layers.work(layers.all(s.classes), s.batch, p.parts) end,
      plan = function(p, s, t)
        return launch {
          source = "tasks/lenet5/fused.cu", grid = ceil_div(s.batch, p.images), block = WARP * p.warps,
          shared_bytes = p.shared_bytes, defines = with(convolution_defines(method, p), dense_defines(p)),
          args = layers.arguments(layers.all(s.classes), t, s.batch, s.classes),
        }
      end,
    }, method, function(start, bytes) return fused_bytes(start.images, bytes) end, function(precision)
      return { depth = name == "simt" and 2 or precision == "fp32" and 3 or 5 }
    end)
  end)
end

-- Fully connected layers.
---@param kind { warps: integer[], shared_bytes: function, list: function, launch: function }
---@return table families
local function dense_families(kind)
  return both_methods(function(name)
    local function start(s, device)
      return { images = images_to_fill(DENSE_IMAGES, s.batch, device), warps = 8, depth = name == "mma" and 5 or 3 }
    end
    return {
      params = { images = DENSE_IMAGES, warps = kind.warps, depth = name == "mma" and { 3, 5, 9, 13 } or DEPTHS },
      derived = {
        dense_parts = function(precision) return name == "mma" and tensor_parts(precision) or 0 end,
        shared_bytes = kind.shared_bytes,
      },
      constraints = {
        has_tf32 = function(device) return name == "simt" or device.arch >= 80 end,
        shared_fits = function(shared_bytes, device) return shared_bytes <= device.max_shared_bytes end,
      },
      default = function(s, device)
        local config = start(s, device)
        return device.arch >= 80 and config or with(config, { images = math.min(config.images, 16) })
      end,
      hints = function(s, device)
        local config = start(s, device)
        return { with(config, { depth = 9 }), with(config, { images = 16 }), with(config, { warps = kind.warps[1] }) }
      end,
      work = function(p, s) return layers.work(kind.list(s), s.batch, p.dense_parts) end,
      plan = function(p, s, t, device)
        local common = { block = WARP * p.warps, shared_bytes = p.shared_bytes, dependent = device.arch >= 90 }
        return launch(with(common, kind.launch(p, s, t)))
      end,
    }
  end)
end

-- From features to logits.
---@return table families
function tiles.classifier()
  return dense_families {
    warps = { 4, 8 },
    shared_bytes = function(images) return fused_bytes(images, 0) end,
    list = function(s) return layers.dense(s.classes) end,
    launch = function(p, s, t)
      return {
        source = "tasks/lenet5/classifier.cu", grid = ceil_div(s.batch, p.images), defines = dense_defines(p),
        args = layers.arguments(layers.dense(s.classes), t, s.batch, s.classes),
      }
    end,
  }
end

-- One fully connected layer.
---@param list fun(s: table): LenetLayer[]
---@return table families
function tiles.linear(list)
  return dense_families {
    warps = { 2, 4, 8 },
    shared_bytes = function(images, inputs) return activation_bytes(images, inputs) end,
    list = list,
    launch = function(p, s, t)
      return {
        source = "tasks/lenet5/linear.cu", defines = with(dense_defines(p), { INPUTS = s.inputs }),
        grid = { ceil_div(s.batch, p.images), ceil_div(s.outputs, WARP_OUTPUTS * p.warps) },
        args = layers.arguments(list(s), t, s.batch, s.outputs, s.relu == 1),
      }
    end,
  }
end

return tiles
