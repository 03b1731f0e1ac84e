-- The `mma` family: kernels/gemm/mma.cuh, tensor cores through mma.sync on any GPU that has the operand type.
-- It converts operands in registers and so needs no launch before it, which also suits small shapes on Hopper.
local gemm = require "gemm.product"

local STEP_BYTES = 128 -- of each row in one stage

local OPERANDS = {
  split_tf32 = { type = "tf32", parts = 2, arch = 80 },
  tf32 = { type = "tf32", parts = 1, arch = 80 },
  fp16 = { type = "fp16", parts = 1, arch = 75 },
}

-- The fastest operands of each class. A stricter method has no advantage here, so it is not offered.
local FOR_CLASS = { fp32 = "split_tf32", tf32 = "tf32", fp16 = "fp16" }

---@param tile integer[] m and n
---@param warp integer[] m and n
---@param stages integer
---@return Values
local function tiling(tile, warp, stages)
  return { tile_m = tile[1], tile_n = tile[2], warp_m = warp[1], warp_n = warp[2], stages = stages, slices = 1 }
end

---@param warp_m integer
---@param warp_n integer
---@return integer
local function count_warp_blocks(warp_m, warp_n)
  return warp_m // 16 * (warp_n // 8)
end

---@param product Product
---@return table family
return function(product)
  local family = {
    params = {
      tile_m = { 32, 64, 128, 256 },
      tile_n = { 32, 64, 128 },
      warp_m = { 16, 32, 64 },
      warp_n = { 32, 64 },
      stages = { 2, 3, 5, 8 }, -- one more than the steps in flight
      slices = gemm.slice_counts,
    },
    derived = {
      operands = function(precision) return FOR_CLASS[gemm.method_class(precision)] end,
      threads = function(tile_m, tile_n, warp_m, warp_n) return 32 * tile_m * tile_n // (warp_m * warp_n) end,
      warp_blocks = count_warp_blocks,
      shared_bytes = function(tile_m, tile_n, stages, cluster_slices)
        return stages * (tile_m + tile_n) * STEP_BYTES + gemm.cluster_sum_bytes(cluster_slices, tile_m, tile_n)
      end,
    },
    constraints = {
      has_tensor_cores = function(operands, device) return device.arch >= OPERANDS[operands].arch end,
      warps_tile_block = function(tile_m, tile_n, warp_m, warp_n) return tile_m >= warp_m and tile_n >= warp_n end,
      four_or_eight_warps = function(threads) return threads == 128 or threads == 256 end,
      split_fits_registers = function(operands, warp_blocks) return OPERANDS[operands].parts * warp_blocks <= 32 end,
      stages_fit = function(shared_bytes, device) return shared_bytes <= device.max_shared_bytes end,
    },
    work = function(p, s) return gemm.work(product, s, OPERANDS[p.operands].type, OPERANDS[p.operands].parts) end,
  }

  function family.default(s, device)
    if gemm.fills_device(product, s, device) then
      return tiling({ 128, 128 }, { 64, 32 }, 2)
    end
    return gemm.sliced_to_fill(product, tiling({ 64, 64 }, { 16, 32 }, 3), nil, s, device)
  end

  function family.hints(s, device)
    if gemm.fills_device(product, s, device) then
      return { tiling({ 128, 128 }, { 64, 64 }, 3), tiling({ 128, 128 }, { 64, 32 }, 3) }
    end
    -- A short slice is in flight nearly all at once, yet two blocks fit an SM, so every cluster finds a place.
    local hints = {
      tiling({ 64, 64 }, { 32, 32 }, 5), tiling({ 64, 32 }, { 16, 32 }, 8), tiling({ 64, 64 }, { 16, 32 }, 5),
    }
    for _, hint in ipairs(hints) do
      gemm.sliced_to_fill(product, hint, count_warp_blocks(hint.warp_m, hint.warp_n), s, device)
    end
    return hints
  end

  function family.plan(p, s, t, device)
    local operands = OPERANDS[p.operands]
    local layout = { slices = p.slices // p.cluster_slices, band_rows = p.warp_m, run_columns = 2 }
    local core = {
      core = "mma",
      slices = p.slices,
      launch = {
        grid = gemm.tile_count(product, s, p.tile_m, p.tile_n) * p.slices,
        block = p.threads,
        cluster = p.cluster_slices > 1 and p.cluster_slices or nil,
        shared_bytes = p.shared_bytes,
        defines = {
          TILE_M = p.tile_m, TILE_N = p.tile_n, WARP_M = p.warp_m, WARP_N = p.warp_n, STAGES = p.stages,
          OPERAND = operands.type, PARTS = operands.parts, VECTOR = s.k % 4 == 0 and 4 or 1,
          CLUSTER_SLICES = p.cluster_slices, SHARED_BYTES = p.shared_bytes,
        },
      },
    }
    return gemm.steps(product, layout, { core }, s, t, device)
  end

  gemm.add_slice_sums(product, family)
  gemm.fit_to_shape(product, family)
  return family
end
