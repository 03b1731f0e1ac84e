-- kernels/gemm/scaling.cuh, which scales A in registers, as a HopperCore.
local cores = require "templates.matmul.cores"
local packing = require "templates.matmul.packing"
local product = require "templates.matmul.product"

local scaling = {}

local METHODS, PHASES = packing.METHODS, packing.PHASES
local LEAST_A_STAGES = 3

function scaling.allows(p, operands)
  local method = METHODS[p.operands]
  return packing.inner_in_place(method, operands, 1) ~= nil and p.tile_m == 128 and method.parts * p.tile_n <= 256
    and not p.in_cluster
end

-- A stage of B is held while it is multiplied, so where the two are as large, B gets the odd one.
function scaling.ring(p, operands, device)
  local a_rows, b_rows = cores.tile_rows(p, operands)
  local a_bytes, b_bytes = a_rows * 128 + cores.BARRIER_BYTES, b_rows * 128 + cores.BARRIER_BYTES
  local a_stages = math.max(LEAST_A_STAGES, (device.max_shared_bytes - 4 * b_bytes) // a_bytes)
  local b_stages = math.min(cores.MOST_STAGES, (device.max_shared_bytes - a_stages * a_bytes) // b_bytes)
  return { a_stages = a_stages, b_stages = b_stages, shared_bytes = a_stages * a_bytes + b_stages * b_bytes }
end

---A map of every fourth row from `phase` on, which starts at the multiple of 16 bytes before that row.
---@param view View
---@param phase integer
---@param p Values
---@param s Values
---@return table
local function phase_map(view, phase, p, s)
  local start, rows = view.offset + phase * view.strides[2], ceil_div(view.shape[2] - phase, PHASES)
  local pitch, is_batched = 4 * PHASES * view.strides[2], s.batch > 1 or nil
  return tensor_map {
    buffer = view.buffer:at(start - start % PHASES),
    dims = { s.k + start % PHASES, rows, is_batched and view.shape[1] },
    strides = { pitch, is_batched and (view.strides[1] > 0 and 4 * view.strides[1] or rows * pitch) },
    box = { packing.SKEWED_PITCH, p.tile_m // PHASES, is_batched and 1 },
  }
end

function scaling.describe(p, operands, s, region, device)
  local method, ring = METHODS[p.operands], scaling.ring(p, operands, device)
  local skewed = packing.is_skewed(method, operands) and operands[1].view
  return {
    name = "scaling", row_bytes = 128, group = cores.GROUP_ROWS // (p.tile_m * p.multicast),
    store_width = p.exchange and 4 or skewed and p.swapped and 1 or 2,
    arguments = function(prepared, redo_flags)
      local maps = {}
      for i = 1, skewed and PHASES or 1 do
        maps[i] = skewed and phase_map(skewed, i - 1, p, s) or tensor_map(prepared.maps[1])
      end
      return product.joined(maps, { tensor_map(prepared.maps[2]), nullptr, prepared.scales[2], redo_flags })
    end,
    launch = {
      grid = cores.even_grid(p, operands, s, device),
      block = 384,
      cluster = p.multicast > 1 and p.multicast or nil,
      shared_bytes = ring.shared_bytes,
      defines = {
        TILE_M = p.tile_m, TILE_N = p.tile_n, OPERAND = method.type, PARTS = method.parts, SCALED = true,
        MULTICAST = p.multicast, A_STAGES = ring.a_stages, B_STAGES = ring.b_stages, SHARED_BYTES = ring.shared_bytes,
        TRANSPOSED_A = packing.inner_in_place(method, operands, 1) == 2, A_EARLY = region:is_constant(operands[1].node),
        SKEW = skewed and skewed.strides[2] % PHASES or 0, FIRST_SKEW = skewed and skewed.offset % PHASES or 0,
      },
    },
  }
end

return scaling
