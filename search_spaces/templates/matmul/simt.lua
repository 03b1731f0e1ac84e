-- kernels/gemm/simt.cuh: fp32 FMA on any GPU.
local product = require "templates.matmul.product"

local simt = {}

---@alias SimtTiling { m: integer, n: integer, k: integer, thread_m: integer, thread_n: integer }

---@type table<string, SimtTiling>
local TILINGS = {
  ["64x32"] = { m = 64, n = 32, k = 16, thread_m = 4, thread_n = 4 },
  ["32x64"] = { m = 32, n = 64, k = 16, thread_m = 4, thread_n = 4 },
  ["64x64"] = { m = 64, n = 64, k = 16, thread_m = 4, thread_n = 4 },
  ["64x128"] = { m = 64, n = 128, k = 16, thread_m = 4, thread_n = 8 },
  ["128x128"] = { m = 128, n = 128, k = 8, thread_m = 8, thread_n = 8 },
  ["256x128"] = { m = 256, n = 128, k = 8, thread_m = 16, thread_n = 8 },
}

---@param tile SimtTiling
---@param slices integer
---@param partials Buffer?
---@param operands Operand[]
---@param s Values
---@param device Values
---@return Core
local function core_of(tile, slices, partials, operands, s, device)
  local sums = tile.thread_m * tile.thread_n
  local threads = tile.m * tile.n // sums
  return {
    name = "simt", first_args = product.addresses(operands, s), slices = slices, partials = partials, store_width = 4,
    launch = {
      grid = product.tile_count(s, tile.m, tile.n) * slices,
      block = threads,
      dependent = product.overlaps(device, partials and partials.bytes or 0),
      defines = {
        TILE_M = tile.m, TILE_N = tile.n, TILE_K = tile.k, THREAD_M = tile.thread_m, THREAD_N = tile.thread_n,
        VECTOR = 4, BUFFERS = 2, UNROLL = tile.k // 2, REDO = false,
        BLOCKS_PER_SM = device.registers_per_sm // ((sums > 64 and 256 or 128) * threads),
        FUSED_OPERANDS = not product.are_dense(operands, s),
      },
    },
  }
end

---The flags of kernels/gemm/redo_list.cuh, and the launch that forms the tiles on that list.
---@param slices integer
---@param partials Buffer?
---@param is_swapped boolean
---@param operands Operand[] in the core's order
---@param s Values
---@param region Region
---@param device Values
---@return Buffer, Step
function simt.redo(slices, partials, is_swapped, operands, s, region, device)
  local tile = TILINGS["64x128"]
  local sizes = is_swapped and { batch = s.batch, m = s.n, n = s.m, k = s.k } or s
  local flags = scratch("u32", 1 + product.tile_count(sizes, tile.m, tile.n))
  local core = core_of(tile, slices, partials, operands, sizes, device)
  local fields = core.launch
  core.swapped = is_swapped
  core.first_args[3], fields.dependent, fields.defines.REDO = flags, true, true
  fields.grid = math.min(fields.grid, fields.defines.BLOCKS_PER_SM * device.sm_count)
  return flags, product.launch(core, operands, s, region)
end

---@param operands_in Operands
---@return table
function simt.family(operands_in)
  return {
    params = { tile = { "64x32", "32x64", "64x64", "64x128", "128x128", "256x128" }, slices = product.SLICE_COUNTS },
    constraints = {
      can_win = product.suits_portable_core,
      slices_fill_idle_sms = function(tile, slices, shape, device)
        local tiles = product.tile_count(shape, TILINGS[tile].m, TILINGS[tile].n)
        return product.slices_suit(slices, tiles, shape.k, 4 * device.sm_count, device)
      end,
    },
    default = function(s, device)
      local tile = s.n <= 32 and "64x32" or s.m <= 32 and "32x64" or
        math.min(s.m, s.n) > 64 and product.tile_count(s, 128, 128) >= device.sm_count and "128x128" or "64x64"
      local tiles = product.tile_count(s, TILINGS[tile].m, TILINGS[tile].n)
      return { tile = tile, slices = product.slices_to_fill(tiles, s.k, 2 * device.sm_count) }
    end,
    plan = function(p, s, region, device)
      local operands, partials, add_slices = operands_in(region), product.partial_sums(region, p.slices, device)
      local core = core_of(TILINGS[p.tile], p.slices, partials, operands, s, device)
      return { product.launch(core, operands, s, region), add_slices }
    end,
    work = function(_, s, region) return product.work(s, region, "fp32", 1) end,
  }
end

return simt
