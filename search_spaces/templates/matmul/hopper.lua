-- Persistent TMA and wgmma, after a launch that packs the operands where they need it. Where rows are scaled, a launch
-- of the `simt` core redoes the tiles that this did not suit.
local cores = require "templates.matmul.cores"
local packing = require "templates.matmul.packing"
local product = require "templates.matmul.product"
local ranking = require "templates.matmul.ranking"
local simt = require "templates.matmul.simt"

local METHODS = packing.METHODS
local CONVERSION = 700 -- cycles that a step takes at least, where A is converted
local MOST_WINDOW_VALUES = 64 << 20 -- of a convolution, since packing writes them all out

local PARAMS = {
  operands = { "split_fp16", "inline_split_fp16", "split_tf32", "inline_split_tf32", "scaled_fp16",
               "inline_scaled_fp16", "tf32", "fp16", "converted_fp16", "bf16" },
  tile_m = { 128, 64 },
  tile_n = { 256, 192, 128, 64, 32 },
  multicast = { 1, 2 },
  slices = product.SLICE_COUNTS,
  in_cluster = { false, true }, -- where the slices are added up
  swapped = { false, true }, -- B takes the place of A, which may pass through registers and has the taller tiles
}
local RANKED = { "operands", "swapped", "slices", "multicast", "in_cluster", "tile_m", "tile_n" }

---@param region Region
---@param precision string
---@return string[]
local function methods_for(region, precision)
  local narrow = product.narrow_type(region, precision)
  if precision == "fp32" then
    return { "split_fp16", "inline_split_fp16", "split_tf32", "inline_split_tf32", narrow }
  end
  if not narrow then return { "tf32", "scaled_fp16", "inline_scaled_fp16" } end
  return { "tf32", narrow, narrow == "fp16" and "converted_fp16" or nil }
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
---@param device Values
---@return boolean
local function can_run(p, operands, s, device)
  local core = cores.of(p)
  return (p.multicast == 1 or operands[1].rows > p.tile_m) and core.allows(p, operands, s)
    and (p.slices == 1 or cores.job_count(p, operands, s) <= 2 * device.sm_count)
    and core.ring(p, operands, device).shared_bytes <= device.max_shared_bytes
end

---@param p Values
---@param operands Operand[]
---@param s Values
---@param region Region
---@param device Values
---@return number microseconds
local function estimate(p, operands, s, region, device)
  local method, H = METHODS[p.operands], ranking.HOPPER
  local bytes, before, operand_bytes, packs = packing.value_bytes(method), 0, 0, false
  for i, operand in ipairs(operands) do
    local count, own_bytes = operand.node.count, product.bytes_of(operand.node.type)
    if packing.inner_in_place(method, operands, i) then
      operand_bytes = operand_bytes + count * own_bytes
    else
      local reads = (method.scaled and not packing.is_by_rows(operand, s.k) and 2 or 1) * (operand.view and 1 or 2)
      before, packs = before + count * (reads * own_bytes + bytes * method.parts) / H.memory_bytes_per_us, true
      operand_bytes = operand_bytes + count * bytes * method.parts
    end
  end
  local blocks, a_rows, b_rows = cores.job_count(p, operands, s), cores.tile_rows(p, operands)
  -- Clusters do not reach every SM.
  local sms = p.in_cluster and p.slices > 2 and math.max(1, device.sm_count * 10 // 11) or device.sm_count
  local products = p.tile_m // 64 * 4 * (2 * method.parts - 1) * ranking.wgmma_cycles(p.tile_n)
  local loads = (a_rows + (method.inline and p.tile_n or b_rows) / p.multicast) * 128
    / ranking.l2_bytes_per_cycle(blocks, device)
  local step = ranking.overlapped(products * (p.tile_m == 64 and 1.1 or 1), loads)
  local tile = ceil_div(ceil_div(s.k * bytes, 128), p.slices) * math.max(step, method.converts and CONVERSION or 0)
    + 300 + p.tile_m * p.tile_n / (p.swapped and 10 or 12)
  local partial_bytes = p.slices > 1 and not p.in_cluster and 8 * p.slices * region.anchor.count or 0
  local core = ranking.overlapped(ceil_div(blocks, sms) * tile / H.cycles_per_us,
                                  (operand_bytes + region.output.bytes) / H.memory_bytes_per_us)
  local launches = 1 + (packs and 1 or 0) + (method.scaled and 1 or 0) + (partial_bytes > 0 and 1 or 0)
    + ((p.in_cluster or p.multicast > 1) and 0.25 or 0)
  return before + core + partial_bytes / H.memory_bytes_per_us + launches * H.launch_us
end

---@param p Values
---@param operands Operand[]
---@param s Values
---@param region Region
---@param device Values
---@return Step[]
local function plan(p, operands, s, region, device)
  local core, slices = cores.of(p).describe(p, operands, s, region, device), p.in_cluster and 1 or p.slices
  local partials, add_slices = product.partial_sums(region, slices, device)
  local flags, redo
  if METHODS[p.operands].scaled then
    flags, redo = simt.redo(slices, partials, p.swapped, operands, s, region, device)
  end
  local prepared = packing.prepare(p, core.row_bytes, operands, flags or core.counters, s, region, device)
  core.first_args = product.joined(prepared.args, { flags or nullptr }, core.first_args)
  core.slices, core.partials, core.swapped = p.slices, partials, p.swapped
  core.launch.dependent = prepared.steps[1] ~= nil or product.overlaps(device, partials and partials.bytes or 0)
  return { prepared.steps, product.launch(core, operands, s, region), { redo }, { add_slices } }
end

---@param operands_in Operands
---@return table family, Ranking
return function(operands_in)
  local ranked = ranking.new(RANKED, function(region, device, precision)
    local s, slices = region.match.sizes, {}
    if device.arch ~= 90 or math.min(s.m, s.n) <= product.MOST_FEW // 2 then return nil end
    local operands = operands_in(region)
    local most = product.slices_to_fill(product.tile_count(s, 128, 256), s.k, 2 * device.sm_count)
    if operands[2].is_windows and operands[2].node.count > MOST_WINDOW_VALUES then return nil end
    for i, count in ipairs(PARAMS.slices) do slices[i] = count <= most and count or nil end
    return ranking.with(PARAMS, { operands = methods_for(region, precision), slices = slices }), function(p)
      local in_order = ordered(p, operands)
      return can_run(p, in_order, s, device) and estimate(p, in_order, s, region, device) or nil
    end
  end)
  ---@type Starts
  local function starts(s, device, precision, region)
    local list, is_narrow = ranked:best(region, device, precision), region.output.bytes < 4 * region.output.count
    for _, p in ipairs(list) do p.exchange = is_narrow and not (p.in_cluster or p.swapped) and s.n % 4 == 0 end
    return list
  end
  return {
    -- With `exchange`, neighbouring lanes trade sums, for stores of twice the width.
    params = ranking.with(PARAMS, { exchange = { false, true } }),
    constraints = {
      hopper = function(device) return device.arch == 90 end,
      -- This only spares the next constraint most of its calls.
      cut_can_win = function(operands, swapped, slices, multicast, in_cluster, region, device, precision)
        return ranked:has(region, device, precision, operands, swapped, slices, multicast, in_cluster)
      end,
      can_win = function(operands, swapped, slices, multicast, in_cluster, tile_m, tile_n, region, device, precision)
        return ranked:has(region, device, precision, operands, swapped, slices, multicast, in_cluster, tile_m, tile_n)
      end,
      has_runs_to_exchange = function(exchange, in_cluster, swapped, n)
        return not exchange or not (in_cluster or swapped) and n % 4 == 0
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
