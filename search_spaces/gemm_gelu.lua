-- y = x + GELU(logsumexp(mean_j(x W^T + bias - subtract))): one scalar a row, added to the row.
-- The GEMM families form the whole product. The mean commutes with it, so `collapsed` sums the weight's columns first
-- and needs no product at all. So does `auto`, whose name here says so.
local gemm = require "gemm.product"

---@param s Values
---@return integer
local function least_bytes(s)
  return 4 * (2 * s.m * s.k + s.n * s.k + 2 * s.n)
end

---@class RowPass
---@field partials table
---@field count integer? lines of partial sums; absent if `partials` holds column sums
---@field block integer
---@field items integer
---@field streaming boolean

---The launch that turns each row's total into its scalar and adds it.
---@param pass RowPass
---@param s Values
---@param t Values
---@param device Values
---@return Step
local function add_to_rows(pass, s, t, device)
  return launch {
    source = "tasks/gemm_gelu/add_to_rows.cu",
    grid = s.m,
    block = pass.block,
    dependent = gemm.has_clusters(device),
    defines = { COLLAPSED = pass.count == nil, BLOCK = pass.block, ITEMS = pass.items, STREAMING = pass.streaming },
    args = { t.x, t.weight, pass.partials, t.y, s.n, s.k, pass.count or 0 },
  }
end

-- The weight is A because it is usually the larger operand, and A is the one that can skip packing.
---@type Product
local product = {
  folder = "tasks/gemm_gelu",
  sizes = function(s) return s.n, s.m end,
  operands = function(t) return t.weight, t.x end,
  bytes = least_bytes,
  needs_whole_sums = false,
  epilogue = function(layout, s, t, device)
    local block = 256
    local count = ceil_div(s.n, layout.band_rows) * layout.slices
    local partials = scratch("f32", count, s.m)
    local items = layout.run_columns and gemm.row_items(s.k, block) or 4
    local pass = { partials = partials, count = count, block = block, items = items, streaming = true }
    return { defines = {}, args = { t.bias, t.subtract, partials }, after = { add_to_rows(pass, s, t, device) } }
  end,
}

---Sums the columns of `matrix` in `chunks` chunks of rows. With one chunk, the sum of bias - subtract follows them.
---@param matrix table
---@param rows integer
---@param design Values block, lanes, unroll, chunks and streaming
---@param s Values
---@param t Values
---@param dependent boolean
---@return Step, table sums
local function column_sums(matrix, rows, design, s, t, dependent)
  local offset_blocks = design.chunks == 1 and 1 or 0
  local sums = scratch("f32", design.chunks * s.k + offset_blocks)
  return launch {
    source = "tasks/gemm_gelu/column_sums.cu",
    grid = { ceil_div(s.k, 4 * design.lanes) + offset_blocks, design.chunks, 1 },
    block = design.block,
    dependent = dependent,
    defines = { BLOCK = design.block, LANES = design.lanes, UNROLL = design.unroll, STREAMING = design.streaming,
                ALIGNED = s.k % 4 == 0 },
    args = { matrix, sums, rows, s.k, ceil_div(rows, design.chunks), t.bias, t.subtract, s.n },
  }, sums
end

-- The second pass has few rows, all in L2.
local ADD_CHUNKS = { block = 256, lanes = 16, unroll = 4, chunks = 1, streaming = false }

---@param block integer
---@param lanes integer
---@param unroll integer
---@param chunks integer
---@param row_block integer
---@param streaming boolean?
---@return Values
local function strips(block, lanes, unroll, chunks, row_block, streaming)
  return { block = block, lanes = lanes, unroll = unroll, chunks = chunks, row_block = row_block,
           streaming = streaming ~= false }
end

local collapsed = {
  params = {
    block = { 256, 512, 1024 },
    lanes = { 2, 4, 8, 16, 32, 256 }, -- threads side by side, four columns each
    unroll = { 4, 8 },
    chunks = { 1, 4, 16, 64 },
    row_block = { 128, 256, 512 },
    streaming = { true, false },
  },
  constraints = {
    chunks_have_work = function(chunks, block, lanes, unroll, n)
      return chunks == 1 or n >= 4 * chunks * unroll * block // lanes
    end,
    enough_blocks = function(lanes, chunks, k) return lanes <= 4 or chunks * ceil_div(k, 4 * lanes) >= 32 end,
    -- Strips narrower than a cache line waste bandwidth, and are only for matrices with few lines across.
    wide_strips = function(lanes, k) return lanes >= 8 or k < 4096 end,
    row_block_suits_row = function(row_block, k)
      return (row_block <= 256 or 4 * row_block <= k) and (row_block >= 256 or 32 * row_block >= k)
    end,
  },
  default = function(s) return strips(256, s.k < 4096 and 4 or 8, 8, 1, 256) end,
  hints = function(s)
    if s.k < 4096 then
      return {
        strips(256, 4, 8, 1, 128, false), strips(256, 2, 4, 1, 256), strips(512, 4, 4, 1, 256),
        strips(512, 8, 8, 1, 128),
      }
    end
    return {
      strips(1024, 16, 8, 1, 256), strips(256, 256, 8, 64, 256), strips(512, 32, 8, 4, 256),
      strips(512, 16, 8, 1, 512), strips(1024, 16, 8, 1, 256, false),
    }
  end,
  work = function(_, s) return { bytes = least_bytes(s), flops = s.n * s.k + 3 * s.m * s.k } end,
  plan = function(p, s, t, device)
    local first, sums = column_sums(t.weight, s.n, p, s, t, false)
    local steps = { first }
    if p.chunks > 1 then
      steps[2], sums = column_sums(sums, p.chunks, ADD_CHUNKS, s, t, gemm.has_clusters(device))
    end
    local items = gemm.row_items(s.k, p.row_block)
    local pass = { partials = sums, block = p.row_block, items = items, streaming = p.streaming }
    return { steps, add_to_rows(pass, s, t, device) }
  end,
}

return task {
  name = "gemm_gelu",
  description = "x + GELU(logsumexp(mean(x W^T + bias - subtract))), one scalar a row",
  shapes = { small = gemm.small_shape, large = { m = 2048, k = 8192, n = 8192 } },
  tensors = function(s)
    return {
      x = input("f32", s.m, s.k),
      weight = input("f32", s.n, s.k):from(gemm.linear_default(s.k)),
      bias = input("f32", s.n):from(gemm.linear_default(s.k)),
      subtract = input("f32", s.n):from(normal(0, 1)),
      y = output("f32", s.m, s.k),
    }
  end,
  reference = function(t)
    local pooled = ref.mean(ref.sub(ref.linear(t.x, t.weight, t.bias), t.subtract), 2)
    return { y = ref.add(t.x, ref.gelu(ref.logsumexp(pooled, 2))) }
  end,
  input_sets = function(s, precision)
    -- With PyTorch's weights the scalar is so small that a copy of x nearly passes. These make the mean of the
    -- product standard normal, and give bias and subtract a mean and a spread that both show in it.
    local bound, spread = math.sqrt(3 * s.n / s.k), math.sqrt(s.n) / 8
    local tiny = gemm.tiny_scale(precision)
    return {
      visible_scalar = {
        weight = uniform(-bound, bound), bias = normal(0.75, spread), subtract = normal(0.25, spread),
      },
      -- The weight must survive the class's range as well as x.
      huge_weight = { x = normal(0, tiny), weight = uniform(-bound, bound):times(1 / tiny) },
      tiny = { bias = gemm.linear_default(s.k):times(tiny), subtract = normal(0, tiny) },
    }
  end,
  families = {
    collapsed = collapsed,
    collapsed_auto = auto,
    hopper = require("gemm.hopper")(product),
    mma = require("gemm.mma")(product),
    simt = require("gemm.simt").family(product),
  },
  default_family = "simt",
  general = { family = "simt" },
}
