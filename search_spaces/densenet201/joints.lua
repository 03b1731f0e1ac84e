-- The stages around the dense blocks: the stem, a transition and the head. Each has `declare`, which adds its weights
-- under the given names; `apply`, its reference in NCHW; and the `stage` itself, made from `fields`. All run on every
-- GPU.

local parts = require "densenet201.parts"

local stem, transition, head = { CHANNELS = 64 }, {}, {}

---@param tensors table<string, table>
---@param norm string
---@param weight string
---@return table<string, table> tensors
function stem.declare(tensors, norm, weight)
  tensors[weight] = parts.weight(3 * 7 * 7, stem.CHANNELS, 3, 7, 7)
  parts.declare_norm(tensors, norm, stem.CHANNELS)
  return tensors
end

---@param x table
---@param t table<string, table>
---@param norm string
---@param weight string
---@return table
function stem.apply(x, t, norm, weight)
  local convolved = ref.conv(x, t[weight], nil, { stride = 2, padding = 3 })
  return ref.max_pool(parts.activate(convolved, t, norm), { size = 3, stride = 2, padding = 1 })
end

---@param size integer
---@return integer
function stem.output_size(size) return ceil_div(size, 4) end

local STEM_BANDS = { 1, 2, 3, 4, 6, 8, 14 }

---@param s table
---@param config { bands: integer, warp_groups: integer }
---@return integer warps
---@return integer band_rows
local function stem_warps(s, config)
  local size = stem.output_size(s.size)
  local band_rows = ceil_div(size, config.bands)
  return s.n * ceil_div(size, band_rows) * ceil_div(size, 7) * (stem.CHANNELS // 8 // config.warp_groups), band_rows
end

-- What a warp does before its first pooled row, in the time of such rows.
local STEM_START_ROWS = 5

---The bands that finish soonest, if a multiprocessor runs `warps_per_sm` warps at a time.
---@param s table
---@param device table
---@param warp_groups integer
---@param warps_per_sm integer
---@return table
local function stem_config(s, device, warp_groups, warps_per_sm)
  local config, least = { warp_groups = warp_groups, warps = 4 }, math.huge
  for _, bands in ipairs(STEM_BANDS) do
    local warps, band_rows = stem_warps(s, { bands = bands, warp_groups = warp_groups })
    local rows = ceil_div(warps, warps_per_sm * device.sm_count) * (band_rows + STEM_START_ROWS)
    if rows < least then
      config.bands, least = bands, rows
    end
  end
  return config
end

-- The weights of a warp take 24 registers for each product and group.
local STEM_MOST_PRODUCTS = 4

stem.fields = {
  name = "stem",
  dimensions = { "n", "size", "half" },
  tensors = function(s)
    local y = parts.features(output, s, stem.CHANNELS, stem.output_size(s.size))
    return stem.declare({ x = input("f32", s.n, 3, s.size, s.size), y = y }, "norm", "weight")
  end,
  reference = function(t) return { y = parts.from_planes(stem.apply(t.x, t, "norm", "weight")) } end,
  params = {
    -- Groups of eight channels for each warp.
    warp_groups = { 1, 2, 4 },
    -- Parts that the rows of an image are cut into.
    bands = STEM_BANDS,
    warps = { 2, 4, 8 },
  },
  derived = { method = parts.joint_method },
  constraints = {
    registers = function(warp_groups, method)
      return warp_groups * parts.METHODS[method].products <= STEM_MOST_PRODUCTS
    end,
  },
  default = function(s, device, precision)
    local method = parts.joint_method(device, precision)
    return stem_config(s, device, STEM_MOST_PRODUCTS // parts.METHODS[method].products, 8)
  end,
  hints = function(s, device)
    return { stem_config(s, device, 2, 12), stem_config(s, device, 1, 12), stem_config(s, device, 1, 16) }
  end,
  work = function(p, s) return parts.work(p.method, 2 * s.n * (7 * (s.size // 2) - 6) ^ 2 * 3 * stem.CHANNELS) end,
  plan = function(p, s, t, device)
    local warps, band_rows = stem_warps(s, p)
    return parts.launch(s, device, {
      source = "stem.cu", grid = ceil_div(warps, p.warps), block = 32 * p.warps,
      defines = { METHOD = p.method, WARP_GROUPS = p.warp_groups, WARPS = p.warps },
      args = parts.around_norm({ t.x, t.weight }, t, { t.y, s.n, s.size, band_rows }),
    })
  end,
}
stem.stage = stage(stem.fields)

---@param tensors table<string, table>
---@param norm string
---@param weight string
---@param channels integer
---@return table<string, table> tensors
function transition.declare(tensors, norm, weight, channels)
  parts.declare_norm(tensors, norm, channels)
  tensors[weight] = parts.weight(channels, channels // 2, channels, 1, 1)
  return tensors
end

---@param x table
---@param t table<string, table>
---@param norm string
---@param weight string
---@return table
function transition.apply(x, t, norm, weight)
  return ref.avg_pool(ref.conv(parts.activate(x, t, norm), t[weight]), { size = 2 })
end

---@param s table
---@return integer
local function pooled_pixels(s) return s.n * (s.size // 2) * (s.size // 2) end

---The largest tile that still gives most multiprocessors a block, with enough warps to fill them.
---@param s table
---@param device table
---@param most_runs integer
---@return table
local function transition_config(s, device, most_runs)
  local config, blocks
  for _, tile in ipairs { { most_runs, 4 }, { 2, 4 }, { 2, 2 }, { 1, 2 } } do
    config = { pools = false, tile_runs = tile[1], tile_chunks = tile[2] }
    blocks = ceil_div(pooled_pixels(s), 16 * tile[1]) * (s.channels // 2 // parts.CHUNK // tile[2])
    if 4 * blocks >= 3 * device.sm_count then
      break
    end
  end
  config.warps = blocks <= device.sm_count and 8 or blocks <= 2 * device.sm_count and 4 or 2
  return config
end

transition.fields = {
  name = "transition",
  dimensions = { "n", "size", "channels", "half" },
  tensors = function(s)
    local x, y = parts.features(input, s, s.channels, s.size), parts.features(output, s, s.channels // 2, s.size // 2)
    return transition.declare({ x = x, y = y }, "norm", "weight", s.channels)
  end,
  reference = function(t)
    return { y = parts.from_planes(transition.apply(parts.to_planes(t.x), t, "norm", "weight")) }
  end,
  params = {
    -- The convolution pools as it reads, again for each tile of channels; or a launch before it does so once.
    pools = { false, true },
    -- A tile's pixels and channels, in sixteens.
    tile_runs = { 1, 2, 4 },
    tile_chunks = { 2, 4, 8 },
    warps = { 1, 2, 4, 8 },
  },
  derived = { method = parts.joint_method },
  constraints = {
    registers = function(tile_runs, tile_chunks, pools, method)
      local roomy = not pools and (method == "fp16" or method == "tf32")
      return tile_runs * tile_chunks <= (roomy and tile_runs == 4 and 16 or 8)
    end,
    whole_tiles = function(tile_chunks, channels) return channels // 2 % (tile_chunks * parts.CHUNK) == 0 end,
    shared_fits = function(tile_chunks, warps) return tile_chunks * warps <= 32 end,
  },
  default = function(s, device, precision)
    local method = parts.joint_method(device, precision)
    return transition_config(s, device, (method == "fp16" or method == "tf32") and 4 or 2)
  end,
  hints = function(s, device)
    return {
      { pools = true, tile_runs = 1, tile_chunks = 8, warps = 2 }, transition_config(s, device, 2),
      { pools = true, tile_runs = 2, tile_chunks = 4, warps = 4 },
      { pools = false, tile_runs = 2, tile_chunks = 4, warps = 8 },
    }
  end,
  work = function(p, s) return parts.work(p.method, pooled_pixels(s) * s.channels * s.channels) end,
  plan = function(p, s, t, device)
    local chunks, steps, x = s.channels // parts.CHUNK, {}, t.x
    if not p.pools then
      x = parts.features(scratch, s, s.channels, s.size // 2)
      steps[1] = parts.launch(s, device, {
        source = "pool.cu", grid = { ceil_div(4 * pooled_pixels(s), 256), chunks, 1 }, block = 256,
        args = parts.around_norm({ t.x }, t, { x, s.n, s.size }),
      })
    end
    steps[#steps + 1] = parts.launch(s, device, {
      source = "transition.cu", block = 32 * p.warps,
      grid = { ceil_div(pooled_pixels(s), 16 * p.tile_runs), chunks // 2 // p.tile_chunks, 1 },
      defines = {
        METHOD = p.method, POOLS = p.pools, TILE_RUNS = p.tile_runs, TILE_CHUNKS = p.tile_chunks, WARPS = p.warps,
      },
      args = parts.around_norm({ x, t.weight }, t, { t.y, s.n, s.size, chunks }),
    })
    return steps
  end,
}
transition.stage = stage(transition.fields)

---@param tensors table<string, table>
---@param norm string
---@param linear string
---@param s { channels: integer, classes: integer }
---@return table<string, table> tensors
function head.declare(tensors, norm, linear, s)
  parts.declare_norm(tensors, norm, s.channels)
  tensors[linear .. ".weight"] = parts.weight(s.channels, s.classes, s.channels)
  tensors[linear .. ".bias"] = parts.weight(s.channels, s.classes)
  return tensors
end

---@param x table
---@param t table<string, table>
---@param norm string
---@param linear string
---@return table
function head.apply(x, t, norm, linear)
  local n, channels = table.unpack(x.shape)
  local means = ref.mean(ref.reshape(parts.activate(x, t, norm), n, channels, -1), 3)
  return ref.linear(ref.reshape(means, n, channels), t[linear .. ".weight"], t[linear .. ".bias"])
end

head.fields = {
  name = "head",
  dimensions = { "n", "size", "channels", "classes", "half" },
  tensors = function(s)
    local x = parts.features(input, s, s.channels, s.size)
    return head.declare({ x = x, y = output("f32", s.n, s.classes) }, "norm", "linear", s)
  end,
  reference = function(t) return { y = head.apply(parts.to_planes(t.x), t, "norm", "linear") } end,
  params = { warps = { 2, 4, 8 } },
  default = { warps = 4 },
  plan = function(p, s, t, device)
    local means, chunks = scratch("f32", s.n, s.channels), s.channels // parts.CHUNK
    local function run(kernel, grid, args)
      return parts.launch(s, device, {
        source = "head.cu", kernel = kernel, grid = grid, block = 32 * p.warps, defines = { WARPS = p.warps },
        args = args,
      })
    end
    return {
      run("average", ceil_div(s.n * chunks, p.warps),
        parts.around_norm({ t.x }, t, { means, s.n, s.size * s.size, chunks })),
      run("classify", s.n * s.classes,
        { means, t["linear.weight"], t["linear.bias"], t.y, s.classes, s.channels // 4 }),
    }
  end,
}
head.stage = stage(head.fields)

return { stem = stem, transition = transition, head = head }
