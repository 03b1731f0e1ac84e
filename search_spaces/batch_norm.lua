-- Inference batch norm in NCHW, followed by ReLU unless `relu` is 0. Bound by memory, or by latency when small.
-- The default configuration is valid for every shape and compiles no size into the kernel.

local statistics = require "batch_norm.statistics"

---@param s table
---@return integer
local function element_count(s) return s.n * s.c * s.h * s.w end

---Bytes of a mean, a scale and a shift, padded, for each plane that a tile can touch.
---@param fold string
---@param tile integer
---@param plane integer
---@return integer
local function table_bytes(fold, tile, plane) return fold == "block" and 16 * (ceil_div(tile, plane) + 1) or 0 end

---@param block integer
---@param vector integer
---@param items integer
---@param fold string
---@param streaming? string
---@return table
local function hint(block, vector, items, fold, streaming)
  return {
    block = block, vector = vector, items = items, fold = fold, streaming = streaming or "none", waves = 0,
    fixed_sizes = true,
  }
end

local main = {
  params = {
    block = { 64, 128, 256, 512, 1024 },
    vector = { 1, 2, 4 },
    items = { 1, 2, 4, 8 },
    -- Who turns a channel's statistics into a scale and a shift: each thread, or the block, through shared memory.
    fold = { "block", "thread" },
    -- Which accesses are marked as the first to leave the cache.
    streaming = { "none", "loads", "both" },
    -- A grid-stride loop over this many times the threads that the GPU holds; 0 gives each tile its own block.
    waves = { 0, 1, 4 },
    -- Compiles the plane's size and the channel count into the kernel.
    fixed_sizes = { false, true },
  },
  derived = { tile = function(block, vector, items) return block * vector * items end },
  constraints = {
    table_fits = function(fold, tile, h, w, device)
      return table_bytes(fold, tile, h * w) <= device.max_shared_bytes
    end,
    -- Without the plane's size a thread would fold once for every element of a vector.
    folds_once = function(fold, vector, fixed_sizes) return fold == "block" or vector == 1 or fixed_sizes end,
    -- A block of 1024 threads has 64 registers for each.
    registers = function(block, items) return block * items <= 4096 end,
    strides_at_all = function(waves, block, tile, shape, device)
      return waves * device.sm_count * (device.max_threads_per_sm // block) * tile < element_count(shape)
    end,
  },
  default = { block = 256, vector = 4, items = 2, fold = "block", streaming = "none", waves = 0, fixed_sizes = false },
  hints = function(s, device)
    if 8 * element_count(s) < device.l2_bytes then
      -- All of the data should be requested at once.
      return {
        hint(256, 1, 4, "block"), hint(512, 1, 4, "block"), hint(128, 2, 4, "block"), hint(256, 4, 2, "block"),
        hint(64, 4, 2, "thread", "loads"), hint(256, 4, 1, "thread"),
      }
    end
    -- About 16 bytes a thread keep memory busy.
    return {
      hint(512, 1, 4, "block"), hint(512, 2, 2, "thread"), hint(256, 2, 2, "block"), hint(256, 1, 4, "thread"),
      hint(512, 4, 1, "thread"), hint(128, 4, 1, "block"), hint(256, 4, 1, "thread", "loads"),
    }
  end,

  plan = function(p, s, t, device)
    local count, plane = element_count(s), s.h * s.w
    local grid = ceil_div(count, p.tile)
    if p.waves > 0 then
      grid = math.min(grid, p.waves * device.sm_count * (device.max_threads_per_sm // p.block))
    end
    return launch {
      source = "batch_norm/batch_norm.cu",
      grid = grid,
      block = p.block,
      shared_bytes = table_bytes(p.fold, p.tile, plane),
      defines = {
        BLOCK = p.block, VECTOR = p.vector, ITEMS = p.items, FOLD_IN_SHARED = p.fold == "block",
        STREAM_LOADS = p.streaming ~= "none", STREAM_STORES = p.streaming == "both", GRID_STRIDE = p.waves > 0,
        PLANE = p.fixed_sizes and plane or 0, CHANNELS = p.fixed_sizes and s.c or 0,
        INDEX = p.fixed_sizes and count < 1 << 31 and "u32" or "u64",
      },
      args = { t.x, t.gamma, t.beta, t.mean, t.variance, t.y, i64(count), i64(plane), s.c, statistics.EPSILON, s.relu },
    }
  end,
}

return task {
  name = "batch_norm",
  description = "ReLU(BN(x)) in NCHW, with running statistics",
  shapes = {
    small = { n = 10, c = 1920, h = 7, w = 7 },
    large = { n = 64, c = 64, h = 112, w = 112 },
  },
  shape_defaults = { relu = 1 },

  tensors = function(s)
    return statistics.declare({ x = input("f32", s.n, s.c, s.h, s.w), y = output("f32", s.n, s.c, s.h, s.w) }, s.c)
  end,
  reference = function(t, s)
    local normalised = statistics.normalise(t)
    return { y = s.relu ~= 0 and ref.relu(normalised) or normalised }
  end,
  input_sets = function()
    -- The statistics fit x, so the result is a small difference of large numbers.
    return { fitted_far_mean = { x = normal(1000, 1), mean = normal(1000, 0.2) } }
  end,
  work = function(_, s) return { bytes = 8 * element_count(s) + 16 * s.c, flops = 2 * element_count(s) } end,
  families = { auto = auto, main = main },
  default_family = "main",
  general = {},
}
