-- The stage of consecutive dense layers: each is batch norm, ReLU and a 3 x 3 convolution of all channels so far to 32
-- new ones. `x` holds the given channels and `y` the new ones, so in the network `y` starts where `x` ends.

local hopper = require "densenet201.hopper"
local parts = require "densenet201.parts"
local tiles = require "densenet201.tiles"

local layers = {}

---Adds the tensors of one layer.
---@param tensors table<string, table>
---@param norm string
---@param weight string
---@param channels integer
function layers.declare(tensors, norm, weight, channels)
  parts.declare_norm(tensors, norm, channels)
  tensors[weight] = parts.weight(9 * channels, parts.GROWTH, channels, 3, 3)
end

---The reference of one layer: `x` with the new channels after it, in NCHW.
---@param x table
---@param t table<string, table>
---@param norm string
---@param weight string
---@return table
function layers.grow(x, t, norm, weight)
  return ref.concat({ x, ref.conv(parts.activate(x, t, norm), t[weight], nil, { padding = 1 }) }, 2)
end

local SLICES = { 1, 2, 4, 8, 16, 32 }

---A portable configuration with the fewest slices that give each multiprocessor `warps_per_sm` warps.
---@param s table
---@param device table
---@param config table
---@param warps_per_sm integer
---@return table config
local function with_slices(s, device, config, warps_per_sm)
  local warps = s.n * tiles.in_image(s.size, config.warps * config.warp_runs) * config.warps
  for _, slices in ipairs(SLICES) do
    config.slices = slices
    if warps * slices >= warps_per_sm * device.sm_count or 4 * slices > tiles.chunks(s, 1) then
      break
    end
  end
  return config
end

-- A launch for each layer, and another where its slices have to be added up.
local portable = {
  params = {
    method = { "split", "tf32", "fp16", "fma" },
    warps = { 2, 4, 8 },
    -- Runs of 16 pixels for each warp.
    warp_runs = { 1, 2 },
    -- Blocks that share a tile, each summing some of the channels.
    slices = SLICES,
    stages = { 1, 2, 3 },
  },
  derived = {
    shared_bytes = function(shape, method, warps, warp_runs, stages)
      return stages * tiles.stage_bytes(shape, method, warps * warp_runs)
    end,
  },
  constraints = {
    suits_class = function(method, device, precision)
      return method == parts.method(device, precision) or method == "fma" and precision == "fp32"
    end,
    slices_have_work = function(slices, channels) return slices <= channels // parts.CHUNK end,
    tile_has_work = function(size, warps, warp_runs)
      return warps * warp_runs <= 4 or tiles.rows(size, warps * warp_runs // 2) < size
    end,
    shared_fits = function(shared_bytes, device) return shared_bytes <= device.max_shared_bytes end,
  },
  default = function(s, device, precision)
    local method = parts.method(device, precision)
    -- Two runs of split operands are more than the registers hold.
    local warp_runs = s.size > 7 and method ~= "split" and 2 or 1
    return with_slices(s, device, { method = method, warps = 4, warp_runs = warp_runs, stages = 2 }, 6)
  end,
  hints = function(s, device, precision)
    local hints = {}
    for i, tile in ipairs { { 4, 1, 12 }, { 8, 2, 6 }, { 2, 2, 4 }, { 4, 2, 3 } } do
      local config = { method = parts.method(device, precision), warps = tile[1], warp_runs = tile[2], stages = 2 }
      hints[i] = with_slices(s, device, config, tile[3])
    end
    return hints
  end,
  work = tiles.work,
  plan = function(p, s, t, device)
    local layer_count, defines = s.n * s.size * s.size * parts.GROWTH, tiles.defines(p, s, p.warps)
    local slice_sums = p.slices > 1 and scratch("f32", p.slices, layer_count) or nullptr
    return tiles.in_packed_groups(p, s, t, device, s.layers, function(first, last, packed)
      local steps = {}
      for layer = first, last do
        steps[#steps + 1] = parts.launch(s, device, {
          source = "portable.cu", grid = { s.n * tiles.in_image(s.size, p.warps * p.warp_runs), p.slices, 1 },
          block = 32 * p.warps, shared_bytes = p.shared_bytes, defines = defines,
          args = { t.x, t.y, packed(layer), slice_sums, s.n, s.size, tiles.chunks(s, 1), tiles.chunks(s, layer) },
        })
        if p.slices > 1 then
          steps[#steps + 1] = parts.launch(s, device, {
            source = "add_slices.cu", problem_size = layer_count // 4, block = 128,
            args = { slice_sums, t.y:at((layer - 1) * layer_count), i64(layer_count // 4), p.slices },
          })
        end
      end
      return steps
    end)
  end,
}

layers.fields = {
  name = "dense_layers",
  dimensions = { "n", "size", "channels", "layers", "half" },
  tensors = function(s)
    local tensors = {
      x = parts.features(input, s, s.channels, s.size), y = parts.features(output, s, parts.GROWTH * s.layers, s.size),
    }
    for layer = 1, s.layers do
      local name = "layer" .. layer
      layers.declare(tensors, name .. ".norm", name .. ".weight", s.channels + parts.GROWTH * (layer - 1))
    end
    return tensors
  end,
  reference = function(t, s)
    local x = parts.to_planes(t.x)
    for layer = 1, s.layers do
      x = layers.grow(x, t, "layer" .. layer .. ".norm", "layer" .. layer .. ".weight")
    end
    return { y = parts.from_planes(ref.slice(x, 2, s.channels, parts.GROWTH * s.layers)) }
  end,
  families = { hopper = hopper, portable = portable },
}
layers.stage = stage(layers.fields)

return layers
