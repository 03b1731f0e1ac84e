-- The `simt` family: kernels/gemm/simt.cuh, fp32 FMA on any GPU.
-- Its default is allowed for every shape, and its plan uses the shape only in arithmetic, never in a macro.
local gemm = require "gemm.product"

local simt = {}

---@param tile integer[] m, n and k
---@param thread integer[] m and n
---@return Values
local function tiling(tile, thread)
  return { tile_m = tile[1], tile_n = tile[2], tile_k = tile[3], thread_m = thread[1], thread_n = thread[2],
           slices = 1, vector = 4, buffers = 2, unroll = true }
end

---@param tile_m integer
---@param tile_n integer
---@param thread_m integer
---@param thread_n integer
---@return integer
local function count_threads(tile_m, tile_n, thread_m, thread_n)
  return tile_m * tile_n // (thread_m * thread_n)
end

---@param product Product
---@param p Values
---@param s Values
---@param device Values
---@return CoreLaunch
local function core_launch(product, p, s, device)
  local threads = count_threads(p.tile_m, p.tile_n, p.thread_m, p.thread_n)
  local registers = p.thread_m * p.thread_n > 64 and 256 or 128
  return {
    core = "simt",
    slices = p.slices,
    launch = {
      grid = gemm.tile_count(product, s, p.tile_m, p.tile_n) * p.slices,
      block = threads,
      defines = {
        TILE_M = p.tile_m, TILE_N = p.tile_n, TILE_K = p.tile_k, THREAD_M = p.thread_m, THREAD_N = p.thread_n,
        VECTOR = p.vector, BUFFERS = p.buffers, UNROLL = p.unroll and p.tile_k // 2 or 1,
        BLOCKS_PER_SM = device.registers_per_sm // (registers * threads), REDO = false,
      },
    },
  }
end

---The flags of kernels/gemm/redo_list.cuh, and the launch that forms the tiles on that list. Its bands have 16 rows.
---@param product Product
---@param slices integer
---@param s Values
---@param t Values
---@param device Values
---@return table flags, CoreLaunch
function simt.redo(product, slices, s, t, device)
  local config = tiling({ 64, 128, 16 }, { 4, 8 })
  config.slices = slices
  local flags = scratch("u32", 1 + gemm.tile_count(product, s, config.tile_m, config.tile_n))
  local core = core_launch(product, config, s, device)
  local a, b = product.operands(t)
  core.operands = { a, b, flags }
  core.launch.grid = math.min(core.launch.grid, core.launch.defines.BLOCKS_PER_SM * device.sm_count)
  core.launch.dependent = true
  core.launch.defines.REDO = true
  return flags, core
end

---@param product Product
---@return table family
function simt.family(product)
  local family = {
    params = {
      tile_m = { 32, 64, 128, 256 },
      tile_n = { 32, 64, 128, 256 },
      tile_k = { 8, 16 },
      thread_m = { 4, 8, 16 },
      thread_n = { 4, 8, 16 },
      vector = { 4, 1 },
      buffers = { 2, 1 },
      unroll = { true, false },
      slices = gemm.slice_counts,
    },
    derived = { threads = count_threads },
    constraints = {
      whole_warps = function(tile_m, tile_n, thread_m, thread_n)
        return tile_m >= 4 * thread_m and tile_n >= 8 * thread_n
      end,
      block_size = function(threads) return threads >= 128 and threads <= 256 end,
      sums_fit_registers = function(thread_m, thread_n) return thread_m * thread_n <= 128 end,
      -- Two deep panels of the largest tiles exceed the 48 KB that static shared memory may have.
      panels_fit = function(tile_m, tile_n, tile_k, buffers) return (tile_m + tile_n) * tile_k * buffers < 12288 end,
      operands_reused = function(tile_m, tile_n) return tile_m <= 4 * tile_n and tile_n <= 4 * tile_m end,
    },
    default = tiling({ 128, 128, 8 }, { 8, 8 }),
    work = function(_, s) return gemm.work(product, s, "fp32", 1) end,
  }

  function family.hints(s, device)
    if gemm.fills_device(product, s, device) then
      return {
        tiling({ 128, 128, 16 }, { 8, 16 }), tiling({ 256, 128, 8 }, { 16, 8 }),
        tiling({ 128, 128, 8 }, { 16, 8 }), tiling({ 128, 256, 8 }, { 8, 16 }),
      }
    end
    return { gemm.sliced_to_fill(product, tiling({ 64, 64, 16 }, { 4, 4 }), nil, s, device) }
  end

  function family.plan(p, s, t, device)
    local layout = { slices = p.slices, band_rows = 4 * p.thread_m }
    return gemm.steps(product, layout, { core_launch(product, p, s, device) }, s, t, device)
  end

  gemm.fit_to_shape(product, family, family.default)
  return family
end

return simt
