-- kernels/gemm/hopper.cuh: persistent TMA and wgmma, after a launch that packs the operands where they need it. Where
-- rows are scaled, a launch of the `simt` core redoes the tiles that this did not suit.
local gemm = require "gemm.product"
local packing = require "templates.matmul.packing"
local product = require "templates.matmul.product"
local ranking = require "templates.matmul.ranking"
local simt = require "templates.matmul.simt"

local METHODS = packing.METHODS
local BARRIER_BYTES, MOST_STAGES, GROUP_ROWS = 16, 8, 2048
-- The tensor cores truncate once for each 8 of k. Over this many, the loss stays well within what fp32 allows.
local INLINE_SPLIT_MAX_K = 256
local MOST_WINDOW_VALUES = 64 << 20 -- of a convolution, since packing writes them all out

local PARAMS = {
  operands = { "split_fp16", "split_tf32", "inline_split_tf32", "scaled_fp16", "tf32", "fp16", "bf16" },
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
  if precision == "fp32" then return { "split_fp16", "split_tf32", "inline_split_tf32", narrow } end
  return { "tf32", narrow or "scaled_fp16" }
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
---@return integer count of the slices of all tiles
local function job_count(p, operands, s)
  local rows = (operands[1].rows - 1) // (p.tile_m * p.multicast) + 1
  return s.batch * rows * p.multicast * ((operands[2].rows - 1) // p.tile_n + 1) * p.slices
end

---Of both operands in one step, where a split one counts twice unless the core splits it.
---@param p Values
---@param operands Operand[]
---@return integer a, integer b
local function tile_rows(p, operands)
  local method = METHODS[p.operands]
  return (packing.inner_in_place(method, operands, 1) and 1 or method.parts) * p.tile_m, method.parts * p.tile_n
end

---The ring: as deep as fits, with short rows where long ones would leave few stages. Small tiles share an SM.
---@param p Values
---@param operands Operand[]
---@param device Values
---@return { row_bytes: integer, stages: integer, shared_bytes: integer }
local function ring_of(p, operands, device)
  local method, a_rows, b_rows = METHODS[p.operands], tile_rows(p, operands)
  local row_bytes = a_rows + b_rows > 512 and 64 or 128
  local stage_bytes = (a_rows + b_rows) * row_bytes + (method.inline and 2 or 1) * BARRIER_BYTES
  local sum_bytes = gemm.cluster_sum_bytes(p.in_cluster and p.slices or 1, p.tile_m, p.tile_n)
  local room = p.tile_m == 64 and device.max_shared_bytes // 2 - 1024 or device.max_shared_bytes
  local stages = math.max(3, math.min(MOST_STAGES, (room - sum_bytes) // stage_bytes))
  return { row_bytes = row_bytes, stages = stages, shared_bytes = stages * stage_bytes + sum_bytes }
end

---@param p Values
---@param operands Operand[]
---@param s Values
---@param device Values
---@return boolean
local function can_run(p, operands, s, device)
  local method = METHODS[p.operands]
  local inner = packing.inner_in_place(method, operands, 1)
  if p.swapped and (method.scaled or not inner) or inner == 2 and p.in_cluster then return false end
  if method.inline and not (inner and packing.inner_in_place(method, operands, 2)
                            and s.k <= INLINE_SPLIT_MAX_K * p.slices and p.tile_n <= 64 and p.multicast == 1) then
    return false
  end
  if p.in_cluster and not (p.slices > 1 and p.slices <= 8 and p.tile_n // 8 % p.slices == 0 and p.multicast == 1) then
    return false
  end
  return method.parts * p.tile_n <= (inner and 256 or 384) and p.tile_n <= 2 * p.tile_m
    and (p.multicast == 1 or operands[1].rows > p.tile_m)
    and (p.slices == 1 or job_count(p, operands, s) <= 2 * device.sm_count)
    and ring_of(p, operands, device).shared_bytes <= device.max_shared_bytes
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
    local count, is_in_place = operand.node.count, packing.inner_in_place(method, operands, i)
    operand_bytes = operand_bytes + count * bytes * (is_in_place and 1 or method.parts)
    if not is_in_place then
      local reads = method.scaled and not packing.is_by_rows(operand, s.k) and 2 or 1
      local read_bytes = product.bytes_of(operand.node.type) * (operand.view and 1 or 2)
      before, packs = before + count * (reads * read_bytes + bytes * method.parts) / H.memory_bytes_per_us, true
    end
  end
  local blocks, a_rows, b_rows = job_count(p, operands, s), tile_rows(p, operands)
  -- Clusters do not reach every SM.
  local sms = p.in_cluster and p.slices > 2 and math.max(1, device.sm_count * 10 // 11) or device.sm_count
  local products = p.tile_m // 64 * 4 * (2 * method.parts - 1) * ranking.wgmma_cycles(p.tile_n)
  local loads = (a_rows + (method.inline and p.tile_n or b_rows) / p.multicast) * 128
    / ranking.l2_bytes_per_cycle(blocks, device)
  local step = math.max(products * (p.tile_m == 64 and 1.1 or 1), loads) + 0.1 * math.min(products, loads)
  local tile = ceil_div(ceil_div(s.k * bytes, 128), p.slices) * step + 300
    + p.tile_m * p.tile_n / (p.swapped and 10 or 12)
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
  local method, ring = METHODS[p.operands], ring_of(p, operands, device)
  local cluster_slices, inner = p.in_cluster and p.slices or 1, packing.inner_in_place(method, operands, 1)
  local partials, add_slices = product.partial_sums(region, p.slices // cluster_slices, device)
  local flags, redo
  if method.scaled then flags, redo = simt.redo(p.slices // cluster_slices, partials, operands, s, region, device) end
  local prepared = packing.prepare(p, ring.row_bytes, operands, flags, s, region, device)
  local jobs, cluster = job_count(p, operands, s) // p.multicast, p.multicast * cluster_slices
  -- A cluster that adds up slices takes one tile only.
  local resident = math.max(1, device.sm_count * 128 // p.tile_m // p.multicast)
  local core = {
    name = "hopper", first_args = product.joined(prepared.args, { flags or nullptr }), slices = p.slices,
    partials = partials, group = GROUP_ROWS // (p.tile_m * p.multicast), swapped = p.swapped,
    store_width = p.exchange and 4 or p.swapped and inner ~= 2 and 1 or 2,
    launch = {
      grid = (p.in_cluster and jobs or math.min(jobs, resident)) * p.multicast,
      block = 2 * p.tile_m + 128,
      cluster = cluster > 1 and cluster or nil,
      shared_bytes = ring.shared_bytes,
      dependent = prepared.steps[1] ~= nil or product.overlaps(device, partials and partials.bytes or 0),
      defines = {
        TILE_M = p.tile_m, TILE_N = p.tile_n, ROW_BYTES = ring.row_bytes, STAGES = ring.stages, OPERAND = method.type,
        PARTS = method.parts, SCALED = method.scaled or false, INLINE_SPLIT = method.inline or false,
        CONVERT_A = false, PACK_AHEAD = 0, MULTICAST = p.multicast, CLUSTER_SLICES = cluster_slices,
        SPLIT_A = p.operands == "split_tf32" and inner ~= nil, TRANSPOSED_A = inner == 2,
        SHARED_BYTES = ring.shared_bytes,
      },
    },
  }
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
