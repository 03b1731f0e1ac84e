-- kernels/gemm/scaling.cuh, which scales A in registers, as a HopperCore.
local cores = require "templates.matmul.cores"
local packing = require "templates.matmul.packing"

local scaling = {}

local METHODS = packing.METHODS

function scaling.allows(p, operands)
  local method = METHODS[p.operands]
  return packing.inner_in_place(method, operands, 1) ~= nil and p.tile_m == 128 and method.parts * p.tile_n <= 256
    and not p.in_cluster
end

-- A stage of B is held while it is multiplied, so where the two are as large, B gets the odd one.
function scaling.ring(p, operands, device)
  local a_rows, b_rows = cores.tile_rows(p, operands)
  local a_bytes, b_bytes = a_rows * 128 + cores.BARRIER_BYTES, b_rows * 128 + cores.BARRIER_BYTES
  local a_stages = (device.max_shared_bytes - 4 * b_bytes) // a_bytes
  local b_stages = math.min(cores.MOST_STAGES, (device.max_shared_bytes - a_stages * a_bytes) // b_bytes)
  return { a_stages = a_stages, b_stages = b_stages, shared_bytes = a_stages * a_bytes + b_stages * b_bytes }
end

function scaling.describe(p, operands, s, region, device)
  local method, ring = METHODS[p.operands], scaling.ring(p, operands, device)
  return {
    name = "scaling", arguments = cores.maps_and_scales, row_bytes = 128,
    group = cores.GROUP_ROWS // (p.tile_m * p.multicast), store_width = p.exchange and 4 or 2,
    launch = {
      grid = cores.even_grid(p, operands, s, device),
      block = 384,
      cluster = p.multicast > 1 and p.multicast or nil,
      shared_bytes = ring.shared_bytes,
      defines = {
        TILE_M = p.tile_m, TILE_N = p.tile_n, OPERAND = method.type, PARTS = method.parts, SCALED = true,
        MULTICAST = p.multicast, A_STAGES = ring.a_stages, B_STAGES = ring.b_stages, SHARED_BYTES = ring.shared_bytes,
        TRANSPOSED_A = packing.inner_in_place(method, operands, 1) == 2, A_EARLY = region:is_constant(operands[1].node),
      },
    },
  }
end

return scaling
