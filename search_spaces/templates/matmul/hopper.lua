-- Persistent TMA and wgmma, after a launch that packs the operands where they need it. Where rows are scaled, a launch
-- of the `simt` core redoes the tiles that this did not suit.
local cores = require "templates.matmul.cores"
local general = require "templates.matmul.general"
local packing = require "templates.matmul.packing"
local pingpong = require "templates.matmul.pingpong"
local product = require "templates.matmul.product"
local ranking = require "templates.matmul.ranking"
local scaling = require "templates.matmul.scaling"
local simt = require "templates.matmul.simt"

local METHODS = packing.METHODS
local SM_BYTES_PER_CYCLE = 56 -- that one can receive
local SHARED_BYTES_PER_CYCLE = 110 -- which bounds a core that converts A
local MOST_SHALLOW_STEPS = 32 -- a longer loop misses the stages that a cluster's sums, or a second block, take
local BYTES_PER_US = 3.7e6 -- of memory, between an H100 and an H200
local MMA_FLOPS_PER_US = 1.2e8
local SHORT_K = cores.SHORT_K
local PARTIAL_SECTORS = 1.5 -- what they add to the time of stores that reach memory, and no product hides
local MOST_WINDOW_VALUES = 64 << 20 -- of a convolution, since packing writes them all out

local PARAMS = {
  operands = { "split_fp16", "inline_split_fp16", "split_tf32", "inline_split_tf32", "scaled_fp16",
               "inline_scaled_fp16", "tf32", "fp16", "converted_fp16", "bf16" },
  core = { "general", "halves", "turns" }, -- the last two are how the pingpong core's warpgroups share the tiles
  tile_m = { 128, 64, 256 },
  tile_n = { 256, 192, 160, 136, 128, 112, 96, 80, 64, 48, 32 },
  multicast = { 1, 2 },
  slices = product.SLICE_COUNTS,
  in_cluster = { false, true }, -- where the slices are added up
  swapped = { false, true }, -- B takes the place of A, which may pass through registers and has the taller tiles
}
local RANKED = { "operands", "swapped", "slices", "multicast", "in_cluster", "core", "tile_m", "tile_n" }
local GENERAL_TILE_M, GENERAL_TILE_N = { 128, 64 }, { 256, 192, 128, 64, 32 }
local PINGPONG_TILE_N = { 256, 192, 160, 128, 96, 64, 32 }
local CHEAP = { add = true, sub = true, mul = true, relu = true, maximum = true, minimum = true, cast = true }

---@param region Region
---@param precision string
---@return string[]
local function methods_for(region, precision)
  local narrow = product.narrow_type(region, precision)
  if region.match.is_layer then return { narrow } end
  if precision == "fp32" then
    return { "split_fp16", "inline_split_fp16", "split_tf32", "inline_split_tf32", narrow }
  end
  if not narrow then return { "tf32", "scaled_fp16", "inline_scaled_fp16" } end
  return { "tf32", narrow, narrow == "fp16" and "converted_fp16" or nil }
end

---@param p Values
---@return HopperCore
local function core_of(p)
  local method = METHODS[p.operands]
  return p.core ~= "general" and pingpong or method.converts and method.scaled and scaling or general
end

---The operands, in the core's order.
---@param p Values
---@param operands Operand[]
---@return Operand[]
local function ordered(p, operands)
  return p.swapped and { operands[2], operands[1] } or operands
end

---@param p Values
---@param operands Operand[]
---@param s Values
---@param region Region
---@param device Values
---@return boolean
local function can_run(p, operands, s, region, device)
  local core, part = core_of(p), region.match.lines and region.match.lines.part or 1
  return p.tile_n % part == 0 and (part <= product.REDONE_COLUMNS or not METHODS[p.operands].scaled)
    and (p.multicast == 1 or operands[1].rows > p.tile_m)
    and (p.slices == 1 or cores.job_count(p, operands, s) <= 2 * device.sm_count)
    and core.allows(p, operands, s, region) and core.ring(p, operands, device).shared_bytes <= device.max_shared_bytes
end

---@param region Region
---@return number instructions that follow the product, for each of its sums
local function epilogue_cost(region)
  local follows, cost = { [product.node_of(region)] = true }, 0
  local function visit(node)
    if follows[node] == nil then
      follows[node] = false
      for _, input in ipairs(node.inputs) do follows[node] = visit(input) or follows[node] end
      cost = cost + (follows[node] and node.op == "map" and (CHEAP[node.attributes.formula] and 2 or 14) or 0)
    end
    return follows[node]
  end
  visit(region.result)
  return region.match.halved and cost / 2 or cost
end

---@param region Region
---@return boolean whether the region stores a value for each sum, and not only statistics
local function stores_values(region)
  return region.pattern.count >= region.anchor.count
end

---Whether its time goes to writing rows that are longer than the usual square of tiles is wide.
---@param region Region
---@return boolean
local function is_mostly_stores(region)
  local s = region.match.sizes
  return stores_values(region) and s.k <= SHORT_K // 16 and s.n > cores.GROUP_ROWS and s.m > cores.GROUP_ROWS
end

---Of the core, were memory no limit.
---@param p Values
---@param operands Operand[]
---@param s Values
---@param instructions number of the epilogue, for each sum
---@param device Values
---@return number
local function core_cycles(p, operands, s, instructions, device)
  local method, is_general = packing.method_of(p), p.core == "general"
  local blocks, a_rows, b_rows = cores.job_count(p, operands, s), cores.tile_rows(p, operands)
  -- Clusters do not reach every SM.
  local sms = p.in_cluster and p.slices > 2 and math.max(1, device.sm_count * 10 // 11) or device.sm_count
  local products = p.tile_m // 64 * 4 * (2 * method.parts - 1) * ranking.wgmma_cycles(p.tile_n)
  b_rows = method.inline and p.tile_n or b_rows
  local loads = 128 * math.max((a_rows + b_rows / p.multicast) / ranking.l2_bytes_per_cycle(blocks, device),
                               (a_rows + b_rows) / SM_BYTES_PER_CYCLE)
  local step = ranking.overlapped(products * (p.tile_m == 64 and 1.1 or 1), loads)
  local steps = ceil_div(ceil_div(s.k * packing.value_bytes(method), 128), p.slices)
  local shared_rows = 2 * a_rows + b_rows + 2 * (2 * method.parts - 1) * p.tile_n
  step = math.max(step, method.converts and shared_rows * 128 / SHARED_BYTES_PER_CYCLE or 0)
  local is_shallow = steps > MOST_SHALLOW_STEPS and (p.in_cluster or is_general and p.tile_m == 64 and blocks <= sms)
  local loop, waves = steps * step * (is_shallow and 1.5 or 1), ceil_div(blocks, sms)
  local per_sum = (p.swapped and 13 or is_general and 11 or 8) + (method.scaled and 6 or 0)
    + (p.slices == 1 and instructions or 0)
  local epilogue = 300 + (p.in_cluster and 200 * p.slices or 0) + p.tile_m * p.tile_n * per_sum / 128
  if p.core ~= "turns" then return waves * (loop + epilogue) end
  -- One warpgroup alone hides less latency, and takes some of the other's cycles.
  return loop + (waves - 1) * math.max(loop + 0.15 * epilogue, (loop + 1.4 * epilogue) / 2) + 1.4 * epilogue
end

---@param p Values
---@param operands Operand[]
---@param s Values
---@param region Region
---@param cycles number
---@param device Values
---@return number microseconds
local function estimate(p, operands, s, region, cycles, device)
  local method, H = packing.method_of(p), ranking.HOPPER
  local bytes, before, operand_bytes, packs = packing.value_bytes(method), 0, 0, false
  for i, operand in ipairs(operands) do
    local count, own_bytes = operand.node.count, product.bytes_of(operand.node.type)
    if packing.inner_in_place(method, operands, i) then
      operand_bytes = operand_bytes + count * own_bytes
    else
      local reads = (method.scaled and not packing.is_by_rows(operand, s.k) and 2 or 1) * (operand.view and 1 or 2)
      before, packs = before + count * (reads * own_bytes + bytes * method.parts) / BYTES_PER_US, true
      operand_bytes = operand_bytes + count * bytes * method.parts
    end
  end
  local partial_bytes = p.slices > 1 and not p.in_cluster and 8 * p.slices * region.anchor.count or 0
  local stored_bytes = region.output.bytes * (p.core ~= "general" and 1 or p.swapped and 1.5 or 1.25)
    * (is_mostly_stores(region) and p.tile_n % 128 > 0 and 1.1 or 1) -- such tiles share pages of memory
  local memory_us = (operand_bytes * (core_of(p) == general and 1.04 or 1) + stored_bytes) / BYTES_PER_US
  local core = ranking.overlapped(cycles / H.cycles_per_us, memory_us)
  local launches = 1 + (packs and 1 or 0) + (method.scaled and 1 or 0) + (partial_bytes > 0 and 1 or 0)
    + ((p.in_cluster or p.multicast > 1) and 0.25 or 0)
  local splits_sectors = s.n % 8 > 0 and s.k <= SHORT_K and region.output.bytes > device.l2_bytes and
    region.anchor.op == "matmul" and cores.overlap(p, s) == 0
  local unhidden_bytes = partial_bytes + (splits_sectors and PARTIAL_SECTORS * region.output.bytes or 0)
  return before + core + unhidden_bytes / BYTES_PER_US + launches * H.launch_us
end

---What the family `mma` takes for many small products, which it need not pack.
---@param operands Operand[]
---@param s Values
---@param region Region
---@param precision string
---@return number microseconds
local function mma_us(operands, s, region, precision)
  local parts = precision == "fp32" and not product.narrow_type(region, precision) and 3 or 1
  local bytes = region.output.bytes
  for _, operand in ipairs(operands) do bytes = bytes + operand.node.count * product.bytes_of(operand.node.type) end
  return ranking.HOPPER.launch_us +
    ranking.overlapped(bytes / (0.6 * BYTES_PER_US), 2 * parts * s.batch * s.m * s.n * s.k / MMA_FLOPS_PER_US)
end

---@param region Region
---@return { upper: boolean, offset: integer }? the triangle of the product, if nothing else of it reaches the result
local function triangle_after(region)
  local node, s = region.result, region.match.sizes
  while node.op == "reshape" or node.op == "map" and #node.inputs == 1 do node = node.inputs[1] end
  local is_aligned = not region.permutes[1] and node.shape[#node.shape] == s.n and node.shape[#node.shape - 1] == s.m
  return node.op == "triangle" and region.anchor.op == "matmul" and is_aligned and node.attributes or nil
end

---@param p Values
---@param operands Operand[]
---@param s Values
---@param region Region
---@param device Values
---@return Step[]
local function plan(p, operands, s, region, device)
  local core, slices = core_of(p).describe(p, operands, s, region, device), p.in_cluster and 1 or p.slices
  local method, partials, add_slices = packing.method_of(p), product.partial_sums(region, slices, device)
  local flags, redo
  if method.scaled then flags, redo = simt.redo(slices, partials, p.swapped, operands, s, region, device) end
  local prepared = packing.prepare(method, p, core.row_bytes, operands, flags or core.counters, s, region, device)
  core.first_args = core.arguments(prepared, flags)
  core.slices, core.partials, core.swapped = p.slices, partials, p.swapped
  core.exchanges = p.exchange
  if p.across and not (p.swapped or core.counters) then
    core.launch.defines.ACROSS, core.group = true, core.launch.grid // p.multicast
  end
  local triangle = not core.counters and triangle_after(region)
  if triangle then
    core.launch.defines[triangle.upper ~= p.swapped and "LEAST_DIAGONAL" or "MOST_DIAGONAL"] =
      p.swapped and -triangle.offset or triangle.offset
  end
  core.launch.dependent = prepared.steps[1] ~= nil or product.overlaps(device, partials and partials.bytes or 0)
  return { prepared.steps, product.launch(core, operands, s, region), { redo }, { add_slices } }
end

---Whether a side suits none of the usual tiles: it is odd, or would leave one nearly empty.
---@param size integer
---@return boolean
local function is_ragged(size)
  return size % 2 == 1 or (size - 1) % 64 < 8
end

---@param region Region
---@param device Values
---@param precision string
---@return RankedValues
local function candidates(region, device, precision)
  local s, is_layer, lines, slices = region.match.sizes, region.match.is_layer, region.match.lines, {}
  local most = lines and 1 or product.slices_to_fill(product.tile_count(s, 128, 256), s.k, 2 * device.sm_count)
  for i, count in ipairs(PARAMS.slices) do slices[i] = count <= most and count or nil end
  return ranking.with(PARAMS, {
    operands = methods_for(region, precision), slices = slices,
    swapped = lines and { lines.is_down } or is_layer and { false } or nil,
    in_cluster = function(p) return { false, not is_layer and p.slices > 1 and p.multicast == 1 or nil } end,
    core = function(p)
      local method = METHODS[p.operands]
      if p.swapped or p.in_cluster or method.parts > 1 or method.scaled or method.converts then return { "general" } end
      return is_layer and { "halves", "turns" } or PARAMS.core
    end,
    tile_m = function(p) return p.core == "general" and GENERAL_TILE_M or PARAMS.tile_m end,
    tile_n = function(p)
      if p.core ~= "general" then return PINGPONG_TILE_N end
      return (is_ragged(s.m) or is_ragged(s.n)) and core_of(p) == scaling and PARAMS.tile_n or GENERAL_TILE_N
    end,
  })
end

---@param operands_in Operands
---@return table family, Ranking
return function(operands_in)
  local ranked = ranking.new(RANKED, function(region, device, precision)
    local s, match = region.match.sizes, region.match
    if device.arch ~= 90 or match.is_layer and match.streams then return nil end
    if not match.is_layer and math.min(s.m, s.n) <= product.MOST_FEW // 2 then return nil end
    local operands, instructions = operands_in(region), epilogue_cost(region)
    if operands[2].is_windows and operands[2].node.count > MOST_WINDOW_VALUES then return nil end
    local is_small = product.are_many_small(s, device) and product.suits_portable_core(region, device)
    local limit = is_small and mma_us(operands, s, region, precision) or math.huge
    return candidates(region, device, precision), function(p)
      local in_order = ordered(p, operands)
      local time = can_run(p, in_order, s, region, device) and
        estimate(p, in_order, s, region, core_cycles(p, in_order, s, instructions, device), device)
      return time and time <= limit and time or nil
    end
  end)
  ---@type Starts
  local function starts(s, device, precision, region)
    local list, is_narrow = ranked:best(region, device, precision), region.output.bytes < 4 * region.output.count
    for _, p in ipairs(list) do
      local is_worth = s.n % 2 == 1 or p.slices == 1 and (s.k <= SHORT_K or is_narrow and p.core == "general")
      p.across = is_mostly_stores(region)
      p.exchange = is_worth and stores_values(region) and not (p.in_cluster or p.swapped)
    end
    return list
  end
  return {
    -- With `exchange`, lanes trade sums, so that one store covers more of a row.
    -- With `across`, the tiles in progress lie side by side, and so write long runs of memory.
    params = ranking.with(PARAMS, { exchange = { false, true }, across = { false, true } }),
    constraints = {
      hopper = function(device) return device.arch == 90 end,
      -- This only spares the next constraint most of its calls.
      cut_can_win = function(operands, swapped, slices, multicast, in_cluster, region, device, precision)
        return ranked:has(region, device, precision, operands, swapped, slices, multicast, in_cluster)
      end,
      can_win = function(operands, swapped, slices, multicast, in_cluster, core, tile_m, tile_n, region, device,
                         precision)
        return ranked:has(region, device, precision, operands, swapped, slices, multicast, in_cluster, core, tile_m,
                          tile_n)
      end,
      order_matters = function(across, region) return not across or is_mostly_stores(region) end,
      can_exchange = function(exchange, in_cluster, swapped, region)
        return not exchange or stores_values(region) and not (in_cluster or swapped)
      end,
    },
    default = function(...) return starts(...)[1] or {} end,
    hints = function(...) return { table.unpack(starts(...), 2) } end,
    plan = function(p, s, region, device) return plan(p, ordered(p, operands_in(region)), s, region, device) end,
    work = function(p, s, region)
      return product.work(s, region, METHODS[p.operands].type, METHODS[p.operands].parts)
    end,
  }, ranked
end
