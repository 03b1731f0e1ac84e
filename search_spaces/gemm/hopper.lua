-- The `hopper` family: kernels/gemm/hopper.cuh, persistent TMA and wgmma, after kernels/gemm/pack.cu where the
-- operands need it. Where rows are scaled, a launch of the `simt` core redoes the tiles that this did not suit.
local gemm = require "gemm.product"
local simt = require "gemm.simt"

local PACK_BLOCK = 256 -- also pads the scales, so no tile may have more rows or columns
local BARRIER_BYTES = 16 -- a stage's two; as much again where the spare warps have work
-- The tensor cores truncate once for each 8 of k. Over this many, the loss stays well within what fp32 allows.
local INLINE_SPLIT_MAX_K = 256

---@class OperandMethod
---@field type string what the tensor cores multiply
---@field classes table<string, boolean> the precision classes in which it is offered
---@field split boolean? a high and a low part, and three products
---@field scaled boolean? each row is scaled into fp16's range, which has as many bits of fraction as tf32
---@field convert_a boolean? A is not packed, but converted in registers
---@field inline boolean? nothing is packed: the core makes the two parts

---@type table<string, OperandMethod>
local METHODS = {
  split_fp16 = { type = "fp16", classes = { fp32 = true }, split = true, scaled = true },
  split_tf32 = { type = "tf32", classes = { fp32 = true }, split = true },
  inline_split_tf32 = { type = "tf32", classes = { fp32 = true }, split = true, inline = true },
  scaled_fp16 = { type = "fp16", classes = { tf32 = true }, scaled = true },
  tf32 = { type = "tf32", classes = { tf32 = true, fp16 = true } },
  fp16 = { type = "fp16", classes = { fp16 = true } },
  converted_fp16 = { type = "fp16", classes = { fp16 = true }, convert_a = true },
}

---Whether TMA reads both operands where they are.
---@param operands string
---@param k integer
---@return boolean
local function reads_in_place(operands, k)
  return (operands == "tf32" or METHODS[operands].inline == true) and k % 4 == 0
end

---@param operands string
---@param tile integer[] m and n
---@param row_bytes integer
---@param stages integer
---@param more Values? what differs from one slice and two blocks that share B
---@return Values
local function design(operands, tile, row_bytes, stages, more)
  local config = { operands = operands, tile_m = tile[1], tile_n = tile[2], row_bytes = row_bytes, stages = stages,
                   multicast = 2, slices = 1, group_rows = 2048, even_waves = false, pack_ahead = 0 }
  for name, value in pairs(more or {}) do
    config[name] = value
  end
  return config
end

---@param row_bytes integer
---@param stages integer
---@param even_waves boolean
---@param pack_ahead integer
---@return Values
local function converting(row_bytes, stages, even_waves, pack_ahead)
  return design("converted_fp16", { 128, 256 }, row_bytes, stages,
                { group_rows = 1024, even_waves = even_waves, pack_ahead = pack_ahead })
end

-- Best first, for shapes that fill the device.
local LARGE_DESIGNS = {
  fp32 = {
    design("split_fp16", { 128, 128 }, 128, 3), design("split_fp16", { 128, 192 }, 64, 5),
    design("split_fp16", { 128, 128 }, 64, 7), design("split_tf32", { 128, 128 }, 128, 3),
  },
  tf32 = {
    design("tf32", { 128, 256 }, 128, 4), design("scaled_fp16", { 128, 256 }, 128, 4),
    design("scaled_fp16", { 128, 256 }, 128, 4, { even_waves = true }),
    design("scaled_fp16", { 128, 256 }, 128, 4, { multicast = 1 }),
  },
  fp16 = {
    design("fp16", { 128, 256 }, 128, 4),
    converting(64, 7, true, 6), converting(128, 3, true, 12), converting(64, 7, true, 0), converting(64, 5, false, 0),
    design("converted_fp16", { 128, 256 }, 128, 3, { multicast = 1, even_waves = true, pack_ahead = 6 }),
  },
}

---@class PreparedOperands
---@field maps table[] of A and B
---@field scales any[] of A and B
---@field pack Step? the launch that writes them
---@field ahead any[]? the arguments of kernels/gemm/pack_ahead.cuh, but for the first row

---Tensor maps of the operands, packed first unless TMA can read them where they are.
---@param product Product
---@param p Values
---@param s Values
---@param t Values
---@param redo_flags table? for the launch that packs to clear
---@return PreparedOperands
local function prepare_operands(product, p, s, t, redo_flags)
  local method = METHODS[p.operands]
  local fp16 = method.type == "fp16"
  local step_k = p.row_bytes // (fp16 and 2 or 4)
  local padded_k = round_up(s.k, step_k)
  local in_place = reads_in_place(p.operands, s.k)
  local rows, matrices = { product.sizes(s) }, { product.operands(t) }
  local box_rows = { p.tile_m, p.tile_n // p.multicast }
  local maps, packed, scales = {}, { nullptr, nullptr }, { nullptr, nullptr }

  for i, matrix in ipairs(matrices) do
    if in_place then
      maps[i] = tensor_map { buffer = matrix, type = method.inline and "f32" or "tf32", dims = { s.k, rows[i] },
                             box = { step_k, box_rows[i] }, swizzle = p.row_bytes }
    elseif i == 1 and method.convert_a then
      maps[i] = tensor_map { buffer = matrix, dims = { s.k, rows[i] }, box = { 32, box_rows[i] }, swizzle = 128 }
    else
      packed[i] = scratch(fp16 and "f16" or "f32", rows[i], p.parts * padded_k)
      scales[i] = method.scaled and scratch("f32", rows[i] + PACK_BLOCK, 2) or nullptr
      maps[i] = tensor_map { buffer = packed[i], dims = { p.parts * padded_k, rows[i] }, box = { step_k, box_rows[i] },
                             swizzle = p.row_bytes }
    end
  end
  if in_place then
    return { maps = maps, scales = scales }
  end

  local ahead, to_clear = nil, redo_flags
  if p.pack_ahead > 0 then
    local a_packed = scratch("f16", rows[1], s.k)
    local counters = scratch("u32", ceil_div(rows[1], p.tile_m))
    local map = tensor_map { buffer = a_packed, dims = { s.k, rows[1] }, box = { step_k, p.tile_m },
                             swizzle = p.row_bytes }
    ahead, to_clear = { map, matrices[1], a_packed, counters }, counters
  end

  local a_rows = method.convert_a and 0 or rows[1]
  local pack = launch {
    source = "gemm/pack.cu",
    grid = a_rows + rows[2],
    block = PACK_BLOCK,
    defines = { OPERAND = method.type, PARTS = p.parts, SCALED = method.scaled or false, BLOCK = PACK_BLOCK,
                ITEMS = gemm.row_items(s.k, PACK_BLOCK), ALIGNED = s.k % 4 == 0, CLEARS = to_clear ~= nil },
    args = { matrices[1], packed[1], scales[1], matrices[2], packed[2], scales[2], a_rows, s.k, padded_k, step_k,
             to_clear or nullptr, to_clear and to_clear.count or 0 },
  }
  return { maps = maps, scales = scales, pack = pack, ahead = ahead }
end

---@param product Product
---@param p Values
---@param s Values
---@param t Values
---@param device Values
---@return Step[]
local function plan(product, p, s, t, device)
  local method = METHODS[p.operands]
  local layout = { slices = p.slices // p.cluster_slices, band_rows = 16, run_columns = 2 }
  local redo_flags, redo
  if method.scaled then
    redo_flags, redo = simt.redo(product, layout.slices, s, t, device)
  end
  local prepared = prepare_operands(product, p, s, t, redo_flags)
  local cluster_rows, cluster = p.tile_m * p.multicast, p.multicast * p.cluster_slices
  local jobs = gemm.tile_count(product, s, cluster_rows, p.tile_n) * p.slices
  -- A cluster that adds up slices takes one tile only, and small blocks can share an SM.
  local persistent = p.cluster_slices == 1 and p.tile_m == 128
  local workers = persistent and math.min(jobs, device.sm_count // p.multicast) or jobs
  if p.even_waves then
    workers = ceil_div(jobs, ceil_div(jobs, workers))
  end
  local operands = { prepared.maps[1], prepared.maps[2], prepared.scales[1], prepared.scales[2], redo_flags or nullptr }
  if prepared.ahead then
    local group_jobs = p.group_rows // cluster_rows * ceil_div(select(2, product.sizes(s)), p.tile_n)
    table.move(prepared.ahead, 1, #prepared.ahead, #operands + 1, operands)
    operands[#operands + 1] = workers // group_jobs * p.group_rows
  end
  local core = {
    core = "hopper",
    slices = p.slices,
    group = p.group_rows // cluster_rows,
    operands = operands,
    launch = {
      grid = workers * p.multicast,
      block = 2 * p.tile_m + 128,
      cluster = cluster > 1 and cluster or nil,
      shared_bytes = p.shared_bytes,
      dependent = prepared.pack ~= nil,
      defines = {
        TILE_M = p.tile_m, TILE_N = p.tile_n, ROW_BYTES = p.row_bytes, STAGES = p.stages, OPERAND = method.type,
        PARTS = p.parts, SCALED = method.scaled or false, CONVERT_A = method.convert_a or false,
        INLINE_SPLIT = method.inline or false, PACK_AHEAD = p.pack_ahead,
        MULTICAST = p.multicast, CLUSTER_SLICES = p.cluster_slices, SHARED_BYTES = p.shared_bytes,
      },
    },
  }
  local steps = gemm.steps(product, layout, { core, redo }, s, t, device)
  return prepared.pack and { prepared.pack, steps } or steps
end

---@param product Product
---@param s Values
---@param device Values
---@param precision string
---@return Values[] designs best first; the first is allowed for the shape
local function best_designs(product, s, device, precision)
  local class = gemm.method_class(precision)
  if gemm.fills_device(product, s, device) then
    return LARGE_DESIGNS[class]
  end
  local designs = {}
  local function add(operands, tile, stages, max_slices, in_next_launch)
    local config = design(operands, tile, 128, stages, { multicast = 1 })
    gemm.sliced_to_fill(product, config, not in_next_launch and config.tile_n // 8 or nil, s, device, max_slices)
    designs[#designs + 1] = config
  end
  if class == "fp32" then
    add("split_fp16", { 64, 64 }, 4)
    add("inline_split_tf32", { 64, 32 }, 5, 4, true)
    add("inline_split_tf32", { 64, 64 }, 4)
    add("inline_split_tf32", { 64, 32 }, 5, 4)
    add("inline_split_tf32", { 64, 32 }, 5)
  else
    add("tf32", { 64, 64 }, 4)
    add("tf32", { 128, 32 }, 8, 4)
    add("tf32", { 64, 32 }, 8)
  end
  return designs
end

---@param product Product
---@return table family
return function(product)
  local family = {
    params = {
      operands = { "split_fp16", "split_tf32", "inline_split_tf32", "scaled_fp16", "tf32", "fp16", "converted_fp16" },
      tile_m = { 64, 128 },
      tile_n = { 32, 64, 128, 192, 256 },
      row_bytes = { 128, 64 },
      stages = { 3, 4, 5, 7, 8 },
      multicast = { 1, 2 },
      slices = gemm.slice_counts,
      group_rows = { 2048, 1024, 4096 },
      even_waves = { false, true }, -- the fewest persistent blocks that need no more waves
      pack_ahead = { 0, 6, 12 },
    },
    derived = {
      parts = function(operands) return METHODS[operands].split and 2 or 1 end,
      warp_blocks = function(tile_n) return tile_n // 8 end,
      stage_bytes = function(operands, parts, tile_m, tile_n, row_bytes)
        local method = METHODS[operands]
        return ((method.convert_a and 2 or method.inline and 1 or parts) * tile_m + parts * tile_n) * row_bytes
      end,
      shared_bytes = function(operands, pack_ahead, stages, stage_bytes, cluster_slices, tile_m, tile_n)
        local barrier_bytes = ((METHODS[operands].inline or pack_ahead > 0) and 2 or 1) * BARRIER_BYTES
        return stages * (stage_bytes + barrier_bytes) + gemm.cluster_sum_bytes(cluster_slices, tile_m, tile_n)
      end,
    },
    constraints = {
      hopper = function(device) return device.arch == 90 end,
      in_class = function(operands, precision)
        return METHODS[operands].classes[gemm.method_class(precision)] == true
      end,
      tma_can_read_a = function(operands, k) return not METHODS[operands].convert_a or k % 4 == 0 end,
      sums_fit_registers = function(parts, tile_n) return parts * tile_n <= 384 end,
      wide_tiles_are_tall = function(tile_m, tile_n) return tile_n <= 2 * tile_m end,
      ring_fits = function(shared_bytes, device) return shared_bytes <= device.max_shared_bytes end,
      -- A large tile has the SM to itself, so memory left over is wasted.
      ring_is_deep = function(stages, stage_bytes, tile_m, tile_n, device)
        return tile_m * tile_n < 128 * 128 or (stages + 3) * stage_bytes > device.max_shared_bytes
      end,
      -- Short rows cost TMA more, and pay only where long ones would leave few stages.
      short_rows_needed = function(row_bytes, stage_bytes) return row_bytes == 128 or stage_bytes >= 32 * 1024 end,
      one_use_of_cluster = function(multicast, cluster_slices) return multicast == 1 or cluster_slices == 1 end,
      inline_split_suits = function(operands, tile_n, row_bytes, multicast, slices, k)
        return not METHODS[operands].inline
          or (k % 4 == 0 and k <= INLINE_SPLIT_MAX_K * slices and tile_n <= 64 and row_bytes == 128 and multicast == 1)
      end,
      later_tiles_to_pack = function(pack_ahead, operands, tile_n, slices, shape, device)
        return pack_ahead == 0 or (operands == "converted_fp16" and tile_n == 256 and slices == 1 and shape.k % 8 == 0
                                   and gemm.tile_count(product, shape, 128, tile_n) > device.sm_count)
      end,
      waves_to_even = function(even_waves, tile_n, shape, device)
        return not even_waves or (tile_n == 256 and gemm.fills_device(product, shape, device))
      end,
      order_matters = function(group_rows, shape) return group_rows == 2048 or product.sizes(shape) > 2048 end,
    },
    default = function(s, device, precision) return best_designs(product, s, device, precision)[1] end,
    hints = function(s, device, precision) return { table.unpack(best_designs(product, s, device, precision), 2) } end,
    plan = function(p, s, t, device) return plan(product, p, s, t, device) end,
    work = function(p, s) return gemm.work(product, s, METHODS[p.operands].type, p.parts) end,
  }
  gemm.add_slice_sums(product, family)
  gemm.fit_to_shape(product, family)
  return family
end
