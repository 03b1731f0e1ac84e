-- The family `auto`: any graph, run by generated kernels alone, so that it exports in every format.
local Lowering = require "tuner.fusion.lowering"
local graph = require "tuner.graph.graph"
local partition = require "tuner.graph.partition"
local rewrite = require "tuner.graph.rewrite"

-- A thread's part of a product's tile is held twice in registers.
local SUMS_PER_THREAD = 64

local auto = {
  params = { block_threads = { 128, 256, 512 }, vector_width = { 1, 2, 4 }, tile_size = { 32, 64, 128 } },
  default = { block_threads = 256, vector_width = 4, tile_size = 64 },
  derived = { real_type = function(precision) return precision == "fp64" and "f64" or "f32" end },
  constraints = {
    sums_fit_registers = function(block_threads, tile_size, real_type)
      return tile_size * tile_size <= block_threads * SUMS_PER_THREAD // (real_type == "f64" and 2 or 1)
    end,
  },
}

---@param outputs Output[]
---@param p table<string, any>
---@param sm_count integer
---@return Listing?, string? objection
function auto.plan(outputs, p, sm_count)
  local tensors, whole = graph.roots(outputs)
  local roots, has_tiles = rewrite.for_kernels(whole, {}), false
  for _, node in ipairs(graph.order(roots)) do has_tiles = has_tiles or node.op == "matmul" end
  if not has_tiles and p.tile_size ~= auto.default.tile_size then return nil, "the graph has no product to tile" end
  return Lowering.run(roots, tensors, {
    real = p.real_type, widens = p.real_type ~= "f64", sm_count = sm_count, block_threads = p.block_threads,
    vector_width = p.vector_width, tile_size = p.tile_size, bounds_launches = true, calls = {},
  })
end

---@param outputs Output[]
---@return table see partition.describe
function auto.describe(outputs)
  return partition.describe(rewrite.for_kernels(select(2, graph.roots(outputs)), {}))
end

return auto
