-- What both families of dense layers share: the sizes of tile.cuh and packed.cuh, which the kernels assert, and the
-- launches that pack the weights.

local parts = require "densenet201.parts"
local statistics = require "batch_norm.statistics"

local tiles = {}

-- As many as pack.cu has parameters for.
local PACK_LAYERS = 24

---Slots in a row of a tile.
---@param size integer
---@return integer
function tiles.pitch(size) return size <= 7 and 8 or 16 end

---@param size integer
---@param runs integer of 16 slots, in the whole tile
---@return integer
function tiles.rows(size, runs) return runs * 16 // tiles.pitch(size) end

---@param size integer
---@param runs integer
---@return integer
function tiles.in_image(size, runs) return ceil_div(size, 14) * ceil_div(size, tiles.rows(size, runs)) end

---@param s table
---@param method string
---@return integer
local function packed_chunk_bytes(s, method)
  return 9 * 32 * 32 * parts.METHODS[method].products + (s.half == 1 and 128 or 256)
end

---@param s table
---@param method string
---@param runs integer
---@return integer
function tiles.stage_bytes(s, method, runs)
  local slots = (tiles.rows(s.size, runs) + 2) * tiles.pitch(s.size)
  return slots * parts.CHUNK * (s.half == 1 and 2 or 4) + packed_chunk_bytes(s, method)
end

---The chunks that a layer reads.
---@param s table
---@param layer integer counted from 1
---@return integer
function tiles.chunks(s, layer) return (s.channels + parts.GROWTH * (layer - 1)) // parts.CHUNK end

---The chunks that the layers up to this one read in all.
---@param s table
---@param layer integer
---@return integer
local function chunks_through(s, layer) return layer * (tiles.chunks(s, 1) + tiles.chunks(s, layer)) // 2 end

---@param p table
---@param s table
---@return table
function tiles.work(p, s)
  local taps = (3 * s.size - 2) ^ 2
  return parts.work(p.method, 2 * s.n * taps * chunks_through(s, s.layers) * parts.CHUNK * parts.GROWTH)
end

---The macros that tile.cuh needs.
---@param p table
---@param s table
---@param tile_warps integer
---@return table
function tiles.defines(p, s, tile_warps)
  return {
    METHOD = p.method, PACKED_CHUNK_BYTES = packed_chunk_bytes(s, p.method), PITCH = tiles.pitch(s.size),
    WARP_RUNS = p.warp_runs, TILE_WARPS = tile_warps, STAGES = p.stages, SHARED_BYTES = p.shared_bytes,
  }
end

---Cuts the layers into groups, and packs each group's weights just before its steps: that overlaps the group before,
---and leaves them in the cache. Only the first group, of `lead` layers, has to be waited for.
---@param p table
---@param s table
---@param t table
---@param device table
---@param lead integer
---@param run fun(first: integer, last: integer, packed: fun(layer: integer): table): table a group's steps
---@return table[]
function tiles.in_packed_groups(p, s, t, device, lead, run)
  local chunk_bytes = packed_chunk_bytes(s, p.method)
  local buffer = scratch("u8", chunks_through(s, s.layers) * chunk_bytes)
  local function packed(layer) return buffer:at(chunks_through(s, layer - 1) * chunk_bytes) end
  local steps, first = {}, 1
  while first <= s.layers do
    local last = math.min(s.layers, first - 1 + math.min(first == 1 and lead or PACK_LAYERS, PACK_LAYERS))
    local args = { packed(first), tiles.chunks(s, first), statistics.EPSILON }
    for layer = first, first + PACK_LAYERS - 1 do
      local name = "layer" .. math.min(layer, last)
      table.move({ t[name .. ".weight"], parts.norm(t, name .. ".norm") }, 1, 5, #args + 1, args)
    end
    steps[#steps + 1] = {
      parts.launch(s, device, {
        source = "pack.cu", grid = { tiles.chunks(s, last), last - first + 1, 1 }, block = 128, args = args,
        defines = { METHOD = p.method, PACKED_CHUNK_BYTES = chunk_bytes },
      }),
      run(first, last, packed),
    }
    first = last + 1
  end
  return steps
end

return tiles
