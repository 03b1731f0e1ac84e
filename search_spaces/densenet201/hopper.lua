-- The `hopper` family of dense layers. Its default and hints are the best known design, where there is one, and those
-- that a rough model of time ranks first.

local known = require "densenet201.known"
local parts = require "densenet201.parts"
local tiles = require "densenet201.tiles"

local SLICES = { 1, 2, 3, 4, 5, 6, 8 }
local MOST_CLUSTER = 8

---What follows from the parameters that shape the work, in the terms of exchange.cuh.
---@param s table
---@param c { warp_runs: integer, alternate: boolean, slices: integer, by_image: boolean }
---@return table
local function arrange(s, c)
  local teams = c.alternate and 2 or 1
  local runs, direct = 8 // teams * c.warp_runs, c.slices * teams == 1
  local image_tiles = tiles.in_image(s.size, runs)
  local cluster_tiles = not c.by_image and 1 or direct and math.min(image_tiles, MOST_CLUSTER) or image_tiles
  local cluster, parcels = cluster_tiles * c.slices, runs * (s.half == 1 and 2 or 4)
  return {
    teams = teams, runs = runs, direct = direct, image_tiles = image_tiles, cluster = cluster,
    inbox_bytes = 512 * c.slices * teams * (direct and 1 or ceil_div(parcels, c.slices)),
    possible = cluster <= MOST_CLUSTER and (direct or cluster > 1) and c.slices <= tiles.chunks(s, 1)
      and (c.warp_runs == 1 or tiles.rows(s.size, runs // 2) < s.size),
  }
end

---@param s table
---@param design table
---@param method string
---@param stages integer
---@return integer
local function shared_bytes_of(s, design, method, stages)
  return stages * tiles.stage_bytes(s, method, design.runs) + design.inbox_bytes + round_up(16 * stages + 16, 128)
end

-- Estimates in clock cycles, and bytes in one cycle. They only order the first trials.
local PRODUCT_CYCLES, PREPARE_CYCLES, TILE_CYCLES = 48, 300, 400
local LAYER_LATENCY_CYCLES, LAUNCH_CYCLES = 4000, 6000
local SM_LOAD_BYTES, SM_SEND_BYTES, L2_BYTES_PER_SM = 48, 24, 22
-- A cluster lies within one group of about this many multiprocessors.
local SMS_IN_GROUP = 16

---@param s table
---@param device table
---@param method string
---@param c table
---@param design table
---@return number cycles
local function estimate(s, device, method, c, design)
  local room = design.cluster <= 2 and device.sm_count // design.cluster
    or math.max(device.sm_count // SMS_IN_GROUP, 1) * (SMS_IN_GROUP // design.cluster)
  local clusters = c.by_image and s.n or s.n * design.image_tiles
  local block_tiles = c.by_image and ceil_div(design.image_tiles * c.slices, design.cluster) or 1
  local running_blocks = math.min(clusters, room) * design.cluster
  local load_rate = math.min(SM_LOAD_BYTES, L2_BYTES_PER_SM * device.sm_count / running_blocks)
  local products = 3 * PRODUCT_CYCLES * parts.METHODS[method].products * c.warp_runs
  local chunk = math.max(math.max(2 * products, products + PREPARE_CYCLES) / design.teams,
    tiles.stage_bytes(s, method, design.runs) / load_rate)
  local tile = TILE_CYCLES + (design.direct and 0 or design.inbox_bytes / SM_SEND_BYTES)
  local cycles, waves = 0, ceil_div(clusters, room)
  for layer = 1, s.layers do
    local busy = block_tiles * (ceil_div(tiles.chunks(s, layer), c.slices) * chunk + tile)
    if c.by_image then
      cycles = cycles + waves * math.max(busy, LAYER_LATENCY_CYCLES + chunk)
    elseif 2 * clusters <= room then
      -- Two layers run at a time.
      cycles = cycles + math.max((busy + LAYER_LATENCY_CYCLES) / 2, LAYER_LATENCY_CYCLES) + LAUNCH_CYCLES
    else
      cycles = cycles + waves * busy + LAUNCH_CYCLES * (design.direct and 1 or waves + 0.25)
    end
  end
  return cycles
end

---Whole configurations, the most promising first.
---@param s table
---@param device table
---@param precision string
---@return table[]
local function ranked(s, device, precision)
  local entries, method = {}, parts.method(device, precision)
  for i = 0, 8 * #SLICES - 1 do
    local c = { warp_runs = 1 + (i & 1), alternate = i & 2 > 0, by_image = i & 4 > 0, slices = SLICES[i // 8 + 1] }
    local design = arrange(s, c)
    if design.possible then
      c.take_turns = not c.alternate or method == "split"
      parts.merge(c, { most_stages = 12, lead = s.layers > 12 and 8 or 24 })
      -- Adding `i` breaks ties.
      entries[#entries + 1] = { config = c, cycles = estimate(s, device, method, c, design) + i }
    end
  end
  table.sort(entries, function(a, b) return a.cycles < b.cycles end)
  for i, entry in ipairs(entries) do
    entries[i] = entry.config
  end
  local best = known.layers(s, device, method)
  if best then
    table.insert(entries, 1, best)
  end
  return entries
end

---@param s table
---@param features table
---@param p table
---@return table
local function window_map(s, features, p)
  return tensor_map {
    buffer = features, dims = { parts.CHUNK * s.size, s.size, features.shape[1] * s.n },
    box = { parts.CHUNK * tiles.pitch(s.size), tiles.rows(s.size, arrange(s, p).runs) + 2, 1 },
  }
end

---@param shape table
---@param warp_runs integer
---@param alternate boolean
---@param slices integer
---@return table
local function arrange_block(shape, warp_runs, alternate, slices)
  return arrange(shape, { warp_runs = warp_runs, alternate = alternate, slices = slices, by_image = false })
end

return {
  params = {
    -- A cluster holds an image and runs many layers in one launch.
    by_image = { false, true },
    -- Blocks that share a tile, each summing some of the channels.
    slices = SLICES,
    -- Runs of 16 pixels for each warp.
    warp_runs = { 1, 2 },
    -- The two warpgroups have the same pixels and take chunks in turn, which halves the tile.
    alternate = { false, true },
    -- They start their products in strict alternation.
    take_turns = { false, true },
    -- The ring has this many stages, if they fit.
    most_stages = { 4, 12 },
    -- Layers whose weights are packed before any runs.
    lead = { 4, 8, 24 },
  },
  derived = {
    method = parts.method,
    stages = function(shape, device, method, warp_runs, alternate, slices, most_stages)
      local design, stages = arrange_block(shape, warp_runs, alternate, slices), most_stages
      while stages > 2 and shared_bytes_of(shape, design, method, stages) > device.max_shared_bytes do
        stages = stages - design.teams
      end
      return stages
    end,
    shared_bytes = function(shape, method, warp_runs, alternate, slices, stages)
      return shared_bytes_of(shape, arrange_block(shape, warp_runs, alternate, slices), method, stages)
    end,
  },
  constraints = {
    hopper = function(device) return device.arch == 90 end,
    possible = function(shape, warp_runs, alternate, slices, by_image)
      return arrange(shape, { warp_runs = warp_runs, alternate = alternate, slices = slices, by_image = by_image })
        .possible
    end,
    depth_matters = function(most_stages, stages) return most_stages == 12 or stages == 4 end,
    lead_matters = function(lead, layers) return lead == 24 or lead < layers end,
  },
  default = function(s, device, precision) return ranked(s, device, precision)[1] end,
  hints = function(s, device, precision)
    local configs = ranked(s, device, precision)
    local hints = table.move(configs, 2, 4, 1, {})
    for _, changes in ipairs { { take_turns = not configs[1].take_turns }, { lead = 4 }, { lead = 24 } } do
      hints[#hints + 1] = parts.merge(parts.merge({}, configs[1]), changes)
    end
    return table.move(configs, 5, 8, #hints + 1, hints)
  end,
  work = tiles.work,
  plan = function(p, s, t, device)
    local design = arrange(s, p)
    local clusters = p.by_image and s.n or s.n * design.image_tiles
    if design.direct and not p.by_image then
      clusters = math.min(clusters, device.sm_count)
    end
    local given, grown = window_map(s, t.x, p), window_map(s, t.y, p)
    local defines = parts.merge(tiles.defines(p, s, 8 // design.teams), {
      SLICES = p.slices, CLUSTER = design.cluster, ALTERNATE = p.alternate, TAKE_TURNS = p.take_turns,
    })
    return tiles.in_packed_groups(p, s, t, device, p.lead, function(first, last, packed)
      local steps, layers = {}, p.by_image and last - first + 1 or 1
      for layer = first, last, layers do
        steps[#steps + 1] = parts.launch(s, device, {
          source = "hopper.cu", grid = clusters * design.cluster, block = 384,
          cluster = design.cluster > 1 and design.cluster or nil, shared_bytes = p.shared_bytes, defines = defines,
          args = {
            given, grown, t.y, packed(layer), s.n, s.size, tiles.chunks(s, 1), tiles.chunks(s, layer), layers,
            p.by_image, layer > first,
          },
        })
      end
      return steps
    end)
  end,
}
