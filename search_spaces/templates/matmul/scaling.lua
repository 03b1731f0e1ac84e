-- kernels/gemm/scaling.cuh, which scales A in registers, as a HopperCore.
local cores = require "templates.matmul.cores"
local packing = require "templates.matmul.packing"
local product = require "templates.matmul.product"

local scaling = {}

local METHODS, PHASES = packing.METHODS, packing.PHASES
local LEAST_A_STAGES, STEP_K = 3, 64
local MOST_SUMS = 136 -- in one thread; more would spill

function scaling.allows(p, operands, s, region)
  local method = METHODS[p.operands]
  return packing.inner_in_place(method, operands, 1) ~= nil and p.tile_m == 128 and not p.in_cluster
    and not (region.match.lines and cores.overlap(p, s) > 0)
    and method.parts * p.tile_n // 2 <= MOST_SUMS and (p.tile_n % (8 * p.multicast) == 0 or method.parts == p.multicast)
end

-- A stage of B is held while it is multiplied, so where the two are as large, B gets the odd one.
function scaling.ring(p, operands, device)
  local a_rows, b_rows = cores.tile_rows(p, operands)
  local a_bytes, b_bytes = a_rows * 128 + cores.BARRIER_BYTES, b_rows * 128 + cores.BARRIER_BYTES
  local a_stages = math.max(LEAST_A_STAGES, (device.max_shared_bytes - 4 * b_bytes) // a_bytes)
  local b_stages = math.min(cores.MOST_STAGES, (device.max_shared_bytes - a_stages * a_bytes) // b_bytes)
  return { a_stages = a_stages, b_stages = b_stages, shared_bytes = a_stages * a_bytes + b_stages * b_bytes }
end

---A map of every fourth row in memory from `phase` on, which starts at the multiple of 16 bytes before that row.
---@param view View
---@param inner integer its contiguous dimension
---@param phase integer those from PHASES on are of later matrices
---@param p Values
---@param s Values
---@return table
local function phase_map(view, inner, phase, p, s)
  local spacing = view.strides[1] % PHASES > 0 and PHASES or 1
  local matrix, row, row_stride = phase // PHASES % view.shape[1], phase % PHASES, view.strides[5 - inner]
  local start = view.offset + matrix * view.strides[1] + row * row_stride
  local rows, pitch = ceil_div(view.shape[5 - inner] - row, PHASES), 4 * PHASES * row_stride
  local box, is_batched = { 1, p.tile_m, STEP_K }, s.batch > 1 or nil
  return tensor_map {
    buffer = view.buffer:at(start - start % PHASES),
    dims = { view.shape[inner] + start % PHASES, rows, is_batched and ceil_div(view.shape[1] - matrix, spacing) },
    strides = { pitch, is_batched and (view.strides[1] > 0 and 4 * spacing * view.strides[1] or rows * pitch) },
    box = { box[inner] * packing.SKEWED_PITCH // STEP_K, box[5 - inner] // PHASES, is_batched and 1 },
  }
end

function scaling.describe(p, operands, s, region, device)
  local method, ring = METHODS[p.operands], scaling.ring(p, operands, device)
  local inner = packing.inner_in_place(method, operands, 1)
  local skewed = packing.is_skewed(method, operands) and operands[1].view
  local matrix_skew, overlap = skewed and skewed.strides[1] % PHASES or 0, cores.overlap(p, s)
  return {
    name = "scaling", row_bytes = 128, group = cores.GROUP_ROWS // (p.tile_m * p.multicast),
    store_width = (overlap > 0 or p.exchange and p.tile_n % 16 == 0) and 4 or skewed and p.swapped and 1 or 2,
    arguments = function(prepared, redo_flags)
      local maps = {}
      for i = 1, matrix_skew > 0 and PHASES * PHASES or skewed and PHASES or 1 do
        maps[i] = skewed and phase_map(skewed, inner, i - 1, p, s) or tensor_map(prepared.maps[1])
      end
      if p.tile_n % (8 * p.multicast) > 0 then prepared.maps[2].box[2] = p.tile_n end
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
        TRANSPOSED_A = inner == 2, A_EARLY = region:is_constant(operands[1].node),
        SKEW = skewed and skewed.strides[5 - inner] % PHASES or 0, MATRIX_SKEW = matrix_skew,
        FIRST_SKEW = skewed and skewed.offset % PHASES or 0, OVERLAP = overlap > 0 and overlap or nil,
      },
    },
  }
end

return scaling
