-- kernels/templates/recurrent/spread.cuh: independent layers on tensor cores, each over as many as all multiprocessors.
local layers = require "templates.recurrent.layers"
local ranking = require "templates.matmul.ranking"

local spread = {}

local PARAMS = { operands = { "tf32", "split_tf32" }, share = { 8, 16, 24, 32 }, sequences = { 16, 32, 64 } }
local WARPS, SLAB, MOST_TILES = 8, 8, 32 -- the latter of a lane's sums
local TILE_BYTES, WEIGHTS_BYTES, COUNTER_WORDS = 512, 256, 32 -- for a warp: of states or sums, and of a slab

---All that follows from a configuration.
---@param p Values
---@param s Values
---@param device Values
---@return table? nothing if it does not fit
local function layout(p, s, device)
  local parts, groups, columns = ceil_div(s.units, p.share), ceil_div(s.batch, p.sequences), p.share // 8 * s.gates
  local teams, tiles = math.min(groups, device.sm_count // (s.layers * parts)), p.sequences // 16 * columns
  local slabs, sum_bytes, slab_bytes = ceil_div(parts * p.share, WARPS * SLAB), WARPS * tiles * TILE_BYTES,
    WARPS * columns * WEIGHTS_BYTES
  local kept = math.min(slabs, (device.max_shared_bytes - sum_bytes) // slab_bytes)
  if teams < 1 or kept < 1 or tiles > MOST_TILES then return nil end
  return { parts = parts, teams = teams, blocks = s.layers * teams * parts, waves = ceil_div(groups, teams),
           tiles = tiles, slabs = slabs, kept = kept, slab_bytes = slab_bytes,
           shared_bytes = sum_bytes + kept * slab_bytes, state_bytes = WARPS * slabs * p.sequences // 16 * TILE_BYTES }
end

local ranked = ranking.new({ "operands", "share", "sequences" }, function(region, device, precision)
  if device.arch < 80 or region.match.is_stack then return nil end
  return ranking.with(PARAMS, { operands = precision == "fp32" and { "split_tf32" } or nil }), function(p)
    local it = layout(p, region.match.sizes, device)
    if not it then return nil end
    local products = WARPS * it.slabs * it.tiles * (p.operands == "split_tf32" and 6 or 1.6)
    local bytes = it.state_bytes + (it.slabs - it.kept) * it.slab_bytes
    return it.waves * (3000 + 100 * it.tiles + products + bytes / ranking.l2_bytes_per_cycle(it.blocks, device))
  end
end)

---@param s Values
---@return table as much of a region of independent layers as the estimate looks at
local function sketch_of(s)
  return { match = { sizes = s } }
end

---@param s Values
---@param device Values
---@param precision string
---@return number cycles of a step in the best configuration; infinite if there is none
function spread.least(s, device, precision)
  return ranked:least(sketch_of(s), device, precision)
end

spread.family = {
  params = PARAMS,
  constraints = {
    fits = function(operands, share, sequences, region, device, precision)
      return ranked:has(region, device, precision, operands, share, sequences)
    end,
  },
  default = function(_, device, precision, region) return ranked:best(region, device, precision)[1] or {} end,
  hints = function(_, device, precision, region) return { table.unpack(ranked:best(region, device, precision), 2) } end,
  plan = function(p, s, region, device)
    local it = assert(layout(p, s, device))
    local code, defines = layers.source(region, 2, it.slabs * WARPS * SLAB, "templates/recurrent/spread.cuh")
    local exchanges = scratch("u32", s.layers * it.teams, COUNTER_WORDS + 2 * it.state_bytes // 4)
    return {
      fill { buffer = exchanges, value = 0 },
      launch {
        code = code, kernel = "recurrent_spread", grid = it.blocks, block = 32 * WARPS, cooperative = true,
        shared_bytes = it.shared_bytes, args = { s.steps, s.batch, exchanges, table.unpack(region.arguments) },
        defines = ranking.with(defines, {
          SHARE = p.share, SEQUENCES = p.sequences, PARTS = it.parts, TEAMS = it.teams, REAL_UNITS = s.units,
          KEPT = it.kept, SPLIT = p.operands == "split_tf32", SHARED_BYTES = it.shared_bytes,
        }),
      },
    }
  end,
}

return spread
