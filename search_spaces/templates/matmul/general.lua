-- kernels/gemm/hopper.cuh, the core of the shipped tasks, as a HopperCore.
local cores = require "templates.matmul.cores"
local gemm = require "gemm.product"
local packing = require "templates.matmul.packing"
local product = require "templates.matmul.product"

local general = {}

local METHODS = packing.METHODS
-- The tensor cores truncate once for each 8 of k. Over this many, the loss stays well within what fp32 allows.
local INLINE_SPLIT_MAX_K = 256
local PACK_AHEAD_LOADS, INLINE_SPLIT_STAGES = 6, 5

function general.allows(p, operands, s, region)
  local method = METHODS[p.operands]
  local inner = packing.inner_in_place(method, operands, 1)
  if p.swapped and not (inner or region.match.lines) or inner == 2 and p.in_cluster then return false end
  if method.converts and not (inner == 3 and p.tile_m == 128 and p.tile_n >= 128) then return false end
  if method.inline and not (inner and packing.inner_in_place(method, operands, 2)
                            and s.k <= INLINE_SPLIT_MAX_K * p.slices and p.tile_n <= 64 and p.multicast == 1) then
    return false
  end
  if p.in_cluster and not (p.slices > 1 and p.slices <= 8 and p.tile_n // 8 % p.slices == 0 and p.multicast == 1) then
    return false
  end
  return method.parts * p.tile_n <= (inner and 256 or 384) and p.tile_n <= 2 * p.tile_m
end

-- As deep as fits, with short rows where long ones would leave few stages. Small tiles share an SM.
function general.ring(p, operands, device, packs_ahead)
  local method, a_rows, b_rows = METHODS[p.operands], cores.tile_rows(p, operands)
  local row_bytes = (a_rows + b_rows > 512 or method.converts) and 64 or 128
  local stage_bytes = (a_rows + b_rows) * row_bytes + ((method.inline or packs_ahead) and 2 or 1) * cores.BARRIER_BYTES
  local sum_bytes = gemm.cluster_sum_bytes(p.in_cluster and p.slices or 1, p.tile_m, p.tile_n)
  local room = p.tile_m == 64 and device.max_shared_bytes // 2 - 1024 or device.max_shared_bytes
  local most_stages = method.inline and INLINE_SPLIT_STAGES or cores.MOST_STAGES
  local stages = math.max(3, math.min(most_stages, (room - sum_bytes) // stage_bytes))
  return { row_bytes = row_bytes, stages = stages, shared_bytes = stages * stage_bytes + sum_bytes }
end

---Adds the arguments of kernels/gemm/pack_ahead.cuh.
---@param core HopperLaunch
---@param p Values
---@param operands Operand[]
---@param s Values
local function pack_ahead(core, p, operands, s)
  local rows, clusters = operands[1].rows, core.launch.grid // p.multicast
  local packed = scratch("f16", rows, s.k)
  local map = tensor_map { buffer = packed, dims = { s.k, rows }, box = { core.row_bytes // 2, p.tile_m },
                           swizzle = core.row_bytes }
  local groups_in_a_wave = clusters // (core.group * ceil_div(operands[2].rows, p.tile_n))
  core.counters = scratch("u32", ceil_div(rows, p.tile_m))
  function core.arguments(prepared)
    local first_row = groups_in_a_wave * core.group * p.tile_m * p.multicast
    return product.joined(cores.maps_and_scales(prepared),
                          { map, operands[1].view.address, packed, core.counters, first_row })
  end
end

function general.describe(p, operands, s, _, device)
  local method, jobs = METHODS[p.operands], cores.job_count(p, operands, s)
  local cluster_slices, inner = p.in_cluster and p.slices or 1, packing.inner_in_place(method, operands, 1)
  local packs_ahead = method.converts and p.tile_n == 256 and p.slices == 1 and s.batch == 1 and s.k % 8 == 0
    and jobs > device.sm_count and operands[1].view.strides[2] == s.k
  local ring, cluster = general.ring(p, operands, device, packs_ahead), p.multicast * cluster_slices
  local resident = math.max(1, device.sm_count * 128 // p.tile_m // p.multicast) * p.multicast
  local core = {
    name = "hopper", arguments = cores.maps_and_scales, row_bytes = ring.row_bytes,
    group = cores.GROUP_ROWS // (p.tile_m * p.multicast * (method.converts and 2 or 1)),
    store_width = p.exchange and 4 or p.swapped and inner ~= 2 and 1 or 2,
    launch = {
      -- A cluster that adds up slices takes one tile only.
      grid = p.in_cluster and jobs or method.converts and cores.even_grid(p, operands, s, device) or
        math.min(jobs, resident),
      block = 2 * p.tile_m + 128,
      cluster = cluster > 1 and cluster or nil,
      shared_bytes = ring.shared_bytes,
      defines = {
        TILE_M = p.tile_m, TILE_N = p.tile_n, ROW_BYTES = ring.row_bytes, STAGES = ring.stages, OPERAND = method.type,
        PARTS = method.parts, SCALED = method.scaled or false, INLINE_SPLIT = method.inline or false,
        CONVERT_A = method.converts or false, PACK_AHEAD = packs_ahead and PACK_AHEAD_LOADS or 0,
        MULTICAST = p.multicast, CLUSTER_SLICES = cluster_slices, SHARED_BYTES = ring.shared_bytes,
        SPLIT_A = p.operands == "split_tf32" and inner ~= nil, TRANSPOSED_A = inner == 2,
      },
    },
  }
  if packs_ahead then pack_ahead(core, p, operands, s) end
  return core
end

return general
