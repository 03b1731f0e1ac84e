-- The family that the templates reduce, rows, scan and topk share: a team of threads for each line of an
-- [outer, length, inner] tensor. See kernels/templates/teams.cuh.
local teams = {}

local VECTOR_BYTES = 16
local LARGEST_CLUSTER = 8
-- Lines that start anywhere in a vector are peeled from this length on. A team then needs a lane for each edge.
local LEAST_PEELED = 128
-- Threads in a multiprocessor, with 64 registers each. More than that many words of data leave room for half of them.
local THREADS, DATA_WORDS = 1024, 40
local STATIC_BYTES, RESERVED_BYTES = 40 << 10, 1 << 10

---What a template's `match` tells this family.
---@class TeamMatch: Match
---@field arithmetic "f32"|"f64"
---@field state_terms integer how many numbers a thread keeps for a line
---@field run? integer a line is broken after this many elements
---@field ranks? integer how many `topk` finds

---@class TeamKernel
---@field name "reduce"|"rows"|"scan"|"topk"
---@field operand fun(region: Region): Node what `load` computes, in the order of [outer, length, inner]
---@field functors fun(code: Functors, access: Access, region: Region): table adds the others, and returns more macros

---The least power of two that is `n` or more.
---@param n number
---@return integer
local function power_of_two(n)
  local power = 1
  while power < n do power = 2 * power end
  return power
end
teams.power_of_two = power_of_two

---@param region Region
---@return integer
function teams.full_width(region)
  local largest = region.output
  for _, tensor in ipairs(region.arguments) do largest = tensor.bytes > largest.bytes and tensor or largest end
  return math.min(8, VECTOR_BYTES * largest.count // largest.bytes)
end

local crossings, peelings = setmetatable({}, { __mode = "k" }), setmetatable({}, { __mode = "k" })

---Whether neighbours in memory are in different lines. A corner is asked, as it has strides where the whole may not.
---@param kernel TeamKernel
---@param s table<string, integer>
---@param region Region
---@return boolean
local function is_across(kernel, s, region)
  if crossings[region] == nil then
    local corner = ref.reshape(kernel.operand(region), s.outer, s.length, s.inner)
    for dim = 1, 3 do corner = ref.slice(corner, dim, 0, math.min(2, corner.shape[dim])) end
    local contiguous = region:contiguous_dims(corner)
    crossings[region] = not contiguous[2] and (s.inner > 1 or contiguous[1] == true)
  end
  return crossings[region]
end

---Whether vectors of that width lie evenly in the lines, or across them.
---@param kernel TeamKernel
---@param width integer
---@param s table<string, integer>
---@param region Region
---@return boolean
local function divides(kernel, width, s, region)
  return (is_across(kernel, s, region) and s.inner or region.match.run or s.length) % width == 0
end

---Whether the lines follow each other in memory without gaps, so that any width has whole vectors inside them.
---@param kernel TeamKernel
---@param s table<string, integer>
---@param region Region
---@return boolean
local function can_peel(kernel, s, region)
  if peelings[region] == nil then
    peelings[region] = kernel.name ~= "topk" and s.inner == 1 and s.length >= LEAST_PEELED and not region.window and
      not region.permutes[1] and region:contiguous_dims(ref.reshape(kernel.operand(region), -1))[1] == true
  end
  return peelings[region]
end

---@param kernel TeamKernel
---@param width integer
---@param s table<string, integer>
---@param region Region
---@return integer the whole vectors that every line has
local function vectors_of(kernel, width, s, region)
  if is_across(kernel, s, region) then return s.length end
  return (s.length - (divides(kernel, width, s, region) and 0 or width - 1)) // width
end

---All that follows from a configuration. `unroll` and `parts` are upper limits, within which the work is evened out.
---@param kernel TeamKernel
---@param p table<string, any>
---@param s table<string, integer>
---@param region Region
---@param device table
---@return table
local function layout(kernel, p, s, region, device)
  local across, words = is_across(kernel, s, region), region.match.arithmetic == "f64" and 2 or 1
  local own, count = across and p.width or 1, p.block // p.lanes
  local it = { across = across, own = own, vectors = vectors_of(kernel, p.width, s, region), lines = own * count }
  it.tiles, it.state_words = ceil_div(s.outer * s.inner, it.lines), words * region.match.state_terms
  it.data_words = words * p.width * p.unroll + own * it.state_words
  it.may_cluster = device.arch >= 90 and kernel.name ~= "scan"
  local in_cluster = it.may_cluster and p.parts > 1 and p.parts <= LARGEST_CLUSTER
  local warps = across and p.block // math.max(32, count) or ceil_div(p.lanes, 32)
  it.static_bytes = 4 * it.state_words * it.lines * ((warps > 1 and warps or 0) + (in_cluster and p.parts or 0))
  local stretches = ceil_div(it.vectors, p.lanes * p.unroll)
  it.resident = math.max(1, THREADS // (it.data_words > DATA_WORDS and 2 or 1) // p.block)
  while true do
    it.turns = ceil_div(stretches, in_cluster and p.parts or math.min(p.parts, it.resident * device.sm_count))
    it.parts = ceil_div(stretches, it.turns)
    it.unroll = ceil_div(it.vectors, it.parts * p.lanes * it.turns)
    it.cache_bytes = p.cached and 4 * words * p.width * it.unroll * p.block * (it.turns - 1) or 0
    it.fits = it.resident * (it.static_bytes + it.cache_bytes + RESERVED_BYTES) <= device.shared_bytes_per_sm
    if it.fits or it.resident == 1 then break end
    it.resident = it.resident - 1
  end
  it.fits = it.fits and it.static_bytes <= STATIC_BYTES and it.resident * p.block >= THREADS // 4 and
    it.data_words <= DATA_WORDS * math.min(2, THREADS // p.block)
  it.clustered = in_cluster and it.parts > 1
  it.is_least = p.parts == 1 or ceil_div(stretches, p.parts // 2) > ceil_div(stretches, p.parts)
  return it
end

---The configuration that first principles and an H200's timings suggest, given some of its choices.
---@param kernel TeamKernel
---@param s table<string, integer>
---@param device table
---@param region Region
---@param preset { width?: integer, batch?: integer, block?: integer, turns?: integer } a batch counts numbers
---@return table<string, any>
local function suggest(kernel, s, device, region, preset)
  local across, holds = is_across(kernel, s, region), kernel.name == "rows" or kernel.name == "topk"
  local words, full = region.match.arithmetic == "f64" and 2 or 1, teams.full_width(region)
  -- Each element of a vector that lies across lines needs a state of its own.
  local width = preset.width or
    across and math.min(full, 4, math.max(1, 8 // (words * region.match.state_terms))) or full
  while not divides(kernel, width, s, region) and not can_peel(kernel, s, region) do width = width // 2 end
  local own, lines, threads = across and width or 1, s.outer * s.inner, THREADS * device.sm_count
  local vectors = vectors_of(kernel, width, s, region)
  local batch = preset.batch or
    (kernel.name == "reduce" and full < 8 or width == 1 and (across or kernel.name == "scan")) and 16 or 32
  local most = math.max(1, batch // words // width)
  local columns = across and math.min(math.max(8, 32 // width), power_of_two(s.inner > 1 and s.inner // width or lines))
  local function most_lanes(block) return block // (columns or 1) end
  -- A small problem is all latency, so it is spread thinly, as long as a line stays in one block.
  local unroll = math.min(most, power_of_two(lines * s.length / (threads * width)))
  while unroll < most and vectors > unroll * most_lanes(512) do unroll = 2 * unroll end
  local in_one_turn, to_fill = power_of_two(vectors / unroll), power_of_two(0.75 * threads * own / lines)
  local to_coalesce = across and (s.inner > 1 and 32 // power_of_two(s.inner // width) or 1) or
    math.max(32, math.min(in_one_turn // 4, 256))
  local members = holds and in_one_turn or math.min(in_one_turn, math.max(to_fill, to_coalesce))
  if not across then -- a team reads a whole cache line at once, or half of one, if its threads still get enough to do
    local line = math.max(2, 8 * full // width)
    members = math.max(members, math.min(line, power_of_two(s.length / 16)),
                       math.min(line // 2, power_of_two(s.length / 8)),
                       divides(kernel, width, s, region) and 1 or 2 * width)
  end
  -- Across a large tensor, a block reads several rows at once. Where they are not aligned, it shares a cache line with
  -- its neighbour at each end, so it is made wide too.
  local is_large = lines * s.length >= 128 * threads
  local is_ragged = across and is_large and width == 1 and s.inner >= 256 and members <= 8 and lines >= threads
  if kernel.name == "reduce" and across and is_large then
    members = math.max(members, is_ragged and math.min(4, in_one_turn) or in_one_turn >= 64 and 8 or 1)
  end
  local reach = device.arch >= 90 and kernel.name ~= "scan" and LARGEST_CLUSTER or 1
  local spread = members / most_lanes(256)
  local saves_a_step = in_one_turn <= 8 * members and (spread == 2 or spread == 2 * reach) or
    kernel.name == "topk" and spread > 1
  local block, holds_twice = saves_a_step and 512 or 256, false
  if is_ragged and kernel.name ~= "topk" and kernel.name ~= "scan" then
    block = holds and 512 or 1024
  elseif kernel.name == "rows" and not across and is_large and reach > 1 and spread >= reach then
    block, holds_twice = spread == 4 * reach and 512 or 256, true -- smaller clusters pack the GPU better
  end
  block = preset.block or block
  local p = { block = block, width = width, unroll = unroll, lanes = math.min(members, most_lanes(block)) }
  p.parts, p.cached = members // p.lanes, false
  local turns = in_one_turn // members
  if holds then -- meeting in global memory takes long, so a block then holds twice as much
    p.parts = math.max(1, p.parts // (preset.turns or (holds_twice or p.parts > reach) and 2 or 1))
    p.cached = kernel.name == "rows"
  elseif p.parts > reach and in_one_turn <= 4 * reach * p.lanes then
    p.parts = reach
  elseif p.parts == LARGEST_CLUSTER and reach > 1 and not across and turns >= 64 then
    p.parts = 2 * reach -- one wave of the largest clusters leaves multiprocessors idle
  else -- blocks that last long leave the GPU half idle at the end
    local most_turns = is_ragged and 16 or 32
    p.parts = math.max(p.parts, math.min(is_ragged and 4 or reach, reach,
                                         (across or p.lanes == block) and turns // most_turns or 1))
  end
  p.parts = kernel.name == "topk" and 1 or math.min(p.parts, 1024)
  local it = layout(kernel, p, s, region, device)
  while not it.is_least or it.static_bytes > STATIC_BYTES and p.parts > 1 do
    p.parts = p.parts // 2
    it = layout(kernel, p, s, region, device)
  end
  p.cached = p.cached and it.turns > 1 and it.fits and it.resident * block >= THREADS // 2
  while p.unroll > 1 and p.unroll // 2 * p.lanes >= vectors do p.unroll = p.unroll // 2 end
  return p
end

local PRESETS = { { block = 512 }, { batch = 16 }, { batch = 32 }, { block = 128 }, { width = 4 }, { width = 1 },
                 { turns = 1 }, { turns = 2 }, { turns = 2, block = 512 }, { turns = 4, batch = 16 }, { batch = 64 } }

---@param kernel TeamKernel
---@return table<string, function>
local function constraints_of(kernel)
  return {
    team_in_block = function(block, lanes) return lanes <= block end,
    batch_in_registers = function(width, unroll) return width * unroll <= 64 end,
    whole_vectors = function(lanes, width, shape, region)
      return divides(kernel, width, shape, region) or lanes >= 2 * width and can_peel(kernel, shape, region)
    end,
    lanes_have_work = function(lanes, width, unroll, shape, region)
      local vectors = vectors_of(kernel, width, shape, region)
      return lanes < 2 * vectors and unroll // 2 * lanes < vectors
    end,
    fills_sectors = function(block, lanes, width, parts, shape, region)
      if is_across(kernel, shape, region) then return block // lanes * width >= math.min(8, shape.inner) end
      return lanes * width >= math.min(8, shape.length // 8) and (parts == 1 or lanes == block)
    end,
    keeps_gpu_busy = function(lanes, parts, shape, device)
      local lines = shape.outer * shape.inner
      return 8 * lines * lanes * parts >= math.min(THREADS * device.sm_count, lines * shape.length // 256) or
        kernel.name == "topk" and lanes >= 16
    end,
    fits = function(block, lanes, width, unroll, parts, cached, shape, region, device)
      -- Constraints are asked in any order.
      if lanes > block or vectors_of(kernel, width, shape, region) < 1 then return false end
      local p = { block = block, lanes = lanes, width = width, unroll = unroll, parts = parts, cached = cached }
      local it = layout(kernel, p, shape, region, device)
      return it.fits and it.is_least and (it.turns > 1 or not cached)
    end,
  }
end

---A template's fields, but for `match`.
---@param kernel TeamKernel
---@return table
function teams.template(kernel)
  local counts = { 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024 }
  local family = {
    params = {
      block = { 128, 256, 512, 1024 }, lanes = counts, parts = kernel.name == "topk" and { 1 } or counts,
      width = { 1, 2, 4, 8 }, unroll = { 1, 2, 4, 8, 16, 32, 64 }, cached = { false, kernel.name == "rows" or nil },
    },
    constraints = constraints_of(kernel),
    default = function(s, device, _, region) return suggest(kernel, s, device, region, {}) end,
  }
  function family.hints(s, device, _, region)
    local hints = {}
    for i, preset in ipairs(PRESETS) do hints[i] = suggest(kernel, s, device, region, preset) end
    return hints
  end
  function family.plan(p, s, region, device)
    local it, code = layout(kernel, p, s, region, device), region:functors()
    local access = { shape = { s.outer, s.length, s.inner }, width = p.width, along = it.across and 3 or 2,
                     is_peeled = not divides(kernel, p.width, s, region) }
    code:load("load", kernel.operand(region), access)
    local defines = kernel.functors(code, access, region)
    for name, value in pairs {
      BLOCK = p.block, LANES = p.lanes, WIDTH = p.width, CACHED = p.cached, PARTS = it.parts, TURNS = it.turns,
      UNROLL = it.unroll, RESIDENT = it.resident, CLUSTERED = it.clustered, ACROSS = it.across, LENGTH = s.length,
      INNER = s.inner, PEELED = access.is_peeled, TERM = region.match.arithmetic == "f64" and "double" or "float",
    } do defines[name] = value end
    local persistent, rounds = it.parts > 1 and not it.clustered, it.tiles * (kernel.name == "scan" and it.turns or 1)
    local slots = persistent and scratch("u32", rounds * it.parts * it.lines * it.state_words, 2) or nil
    local at_once = persistent and it.resident * device.sm_count // it.parts or it.tiles
    local step = launch {
      code = code:source(("templates/%s.cuh"):format(kernel.name)),
      kernel = kernel.name,
      grid = ceil_div(it.tiles, ceil_div(it.tiles, at_once)) * it.parts,
      block = p.block,
      cluster = it.clustered and it.parts or nil,
      shared_bytes = it.cache_bytes,
      cooperative = persistent,
      dependent = device.arch >= 90 and not persistent,
      defines = defines,
      args = { i64(s.outer * s.inner), slots or nullptr, table.unpack(region.arguments) },
    }
    return slots and { fill { buffer = slots, value = 0 }, step } or step
  end
  return { dimensions = { "outer", "length", "inner" }, families = { teams = family }, default_family = "teams" }
end

return teams
