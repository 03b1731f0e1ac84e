-- kernels/gemm/mma.cuh: tensor cores through mma.sync, with operands converted in registers.
local gemm = require "gemm.product"
local product = require "templates.matmul.product"

local STEP_BYTES = 128 -- of each row in one stage

local TILINGS = {
  ["64x32"] = { m = 64, n = 32, warp_m = 16, warp_n = 32 },
  ["32x64"] = { m = 32, n = 64, warp_m = 16, warp_n = 32 },
  ["64x64"] = { m = 64, n = 64, warp_m = 32, warp_n = 32 },
  ["64x128"] = { m = 64, n = 128, warp_m = 32, warp_n = 32 },
  ["128x64"] = { m = 128, n = 64, warp_m = 32, warp_n = 32 },
  ["128x128"] = { m = 128, n = 128, warp_m = 64, warp_n = 32 },
}

---@param operands_in Operands
---@return table
return function(operands_in)
  local function default(s, device)
    local tile = s.n <= 32 and "64x32" or s.m <= 32 and "32x64" or
      (product.tile_count(s, 128, 128) < device.sm_count or math.max(s.m, s.n) <= 64) and "64x64" or
      s.m <= 64 and "64x128" or s.n <= 64 and "128x64" or "128x128"
    local tiles = product.tile_count(s, TILINGS[tile].m, TILINGS[tile].n)
    return { tile = tile, stages = 2, slices = product.slices_to_fill(tiles, s.k, device.sm_count), in_cluster = false }
  end
  return {
    params = { tile = { "64x32", "32x64", "64x64", "64x128", "128x64", "128x128" }, stages = { 2, 3, 5 },
               slices = product.SLICE_COUNTS, in_cluster = { false, true } },
    derived = {
      type = function(region, precision) return product.narrow_type(region, precision) or "tf32" end,
      parts = function(type, precision) return type == "tf32" and precision == "fp32" and 2 or 1 end,
      cluster_slices = function(in_cluster, slices) return in_cluster and slices or 1 end,
      shared_bytes = function(tile, stages, cluster_slices)
        local m, n = TILINGS[tile].m, TILINGS[tile].n
        return stages * (m + n) * STEP_BYTES + gemm.cluster_sum_bytes(cluster_slices, m, n)
      end,
    },
    constraints = {
      can_win = product.suits_portable_core,
      -- There, splitting costs more than FMA units do.
      is_worth_splitting = function(parts, shape, device)
        return parts == 1 or device.arch ~= 90 or not product.are_many_small(shape, device)
      end,
      has_tensor_cores = function(type, device) return device.arch >= (type == "fp16" and 75 or 80) end,
      stages_fit = function(shared_bytes, device) return shared_bytes <= device.max_shared_bytes end,
      copies_run_ahead = function(stages, shape, region)
        return stages == 2 or product.are_dense(operands_in(region), shape)
      end,
      slices_fill_idle_sms = function(tile, slices, shape, device)
        local tiles = product.tile_count(shape, TILINGS[tile].m, TILINGS[tile].n)
        return product.slices_suit(slices, tiles, shape.k, 2 * device.sm_count, device)
      end,
      cluster_can_add = function(in_cluster, slices, tile, device)
        local warp_blocks = TILINGS[tile].warp_m // 16 * (TILINGS[tile].warp_n // 8)
        return not in_cluster or gemm.has_clusters(device) and slices > 1 and slices <= math.min(8, warp_blocks)
      end,
    },
    default = default,
    hints = function(s, device)
      local hints = { default(s, device), default(s, device), default(s, device) }
      hints[1].stages, hints[2].in_cluster, hints[3].stages, hints[3].in_cluster = 3, true, 5, true
      return hints
    end,
    plan = function(p, s, region, device)
      local tile, operands = TILINGS[p.tile], operands_in(region)
      local partials, add_slices = product.partial_sums(region, p.slices // p.cluster_slices, device)
      local core = {
        name = "mma", first_args = product.addresses(operands, s), slices = p.slices, partials = partials,
        store_width = 2,
        launch = {
          grid = product.tile_count(s, tile.m, tile.n) * p.slices,
          block = 32 * tile.m * tile.n // (tile.warp_m * tile.warp_n),
          cluster = p.in_cluster and p.slices or nil,
          shared_bytes = p.shared_bytes,
          dependent = product.overlaps(device, partials and partials.bytes or 0),
          defines = {
            TILE_M = tile.m, TILE_N = tile.n, WARP_M = tile.warp_m, WARP_N = tile.warp_n, STAGES = p.stages,
            OPERAND = p.type, PARTS = p.parts, VECTOR = s.k % 4 == 0 and 4 or 1, CLUSTER_SLICES = p.cluster_slices,
            SHARED_BYTES = p.shared_bytes, FUSED_OPERANDS = not product.are_dense(operands, s),
          },
        },
      }
      return { product.launch(core, operands, s, region), add_slices }
    end,
    work = function(p, s, region) return product.work(s, region, p.type, p.parts) end,
  }
end
