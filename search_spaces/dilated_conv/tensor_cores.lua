-- The `mma` and `hopper` families of dilated_conv. Both run pack.cu, then a kernel built on tile.cuh, whose layouts
-- the sizes here follow; the kernels assert that they agree.

local statistics = require "batch_norm.statistics"

local TAPS, SEGMENT, TILE_SEGMENTS = 3, 32, 4
-- Two barriers, padded to keep the swizzled windows after them aligned.
local STAGING_BARRIER_BYTES = 1024

-- `chunk` is the input channels of one product, and `terms` the products that one multiplication takes.
local OPERANDS = {
  fp16 = { type = "fp16", chunk = 16, terms = 1, unit = "fp16", arch = 75 },
  tf32 = { type = "tf32", chunk = 8, terms = 1, unit = "tf32", arch = 80 },
  scaled_fp16 = { type = "fp16", chunk = 16, terms = 1, unit = "fp16", arch = 75, is_scaled = true },
  split_fp16 = { type = "fp16", chunk = 16, terms = 3, unit = "fp16", arch = 75 },
}
local OPERAND_NAMES = { "split_fp16", "tf32", "fp16", "scaled_fp16" }
-- The fastest operands of each class.
local BEST_OPERANDS = { fp32 = "split_fp16", tf32 = "scaled_fp16", fp16 = "fp16" }

---A dilation beyond the length reads only padding, as one equal to it does.
---@param s table
---@return integer dilation
---@return integer step between a tile's segments
local function spacing(s)
  local dilation = math.min(s.dilation, s.length)
  return dilation, math.max(dilation, SEGMENT)
end

---@param s table
---@return boolean
local function is_aligned(s)
  local _, step = spacing(s)
  return s.length % 4 == 0 and step % 4 == 0
end

---@param s table
---@return integer
local function position_tiles(s)
  local _, step = spacing(s)
  return s.n * ceil_div(s.length, TILE_SEGMENTS * step) * ceil_div(step, SEGMENT)
end

---The narrowest tile, up to `limit`, that holds all channels.
---@param s table
---@param limit integer
---@return integer
local function widest_tile(s, limit)
  return math.min(limit, s.channels > 128 and 256 or s.channels > 64 and 128 or 64)
end

---@param into table
---@param from table
---@return table into
local function merge(into, from)
  for name, value in pairs(from) do
    into[name] = value
  end
  return into
end

---The pack kernel, and the given launch with the macros and arguments that both families take.
---@param p table
---@param s table
---@param t table
---@param main table
---@return table[]
local function pack_then(p, s, t, main)
  local format, dilation = OPERANDS[p.operands], spacing(s)
  local chunks, outputs = ceil_div(s.channels, format.chunk), round_up(s.channels, p.tile_channels)
  local packed = scratch("u8", outputs // p.tile_channels * chunks * p.packed_chunk_bytes)
  local defines = {
    OPERAND = format.type, SPLIT = p.split, TILE_CHANNELS = p.tile_channels, PACKED_CHUNK_BYTES = p.packed_chunk_bytes,
    SCALED = format.is_scaled or false,
  }
  merge(merge(main.defines, defines), {
    STAGE_COUNT = p.stages, SHARED_BYTES = p.shared_bytes, ALIGNED = is_aligned(s),
    EVEN_SHIFT = math.min(dilation, SEGMENT) % 2 == 0,
  })
  main.shared_bytes = p.shared_bytes
  main.args = { t.x, t.weight, packed, t.y, s.n, s.channels, s.length, dilation, table.unpack(main.args or {}) }
  return {
    launch {
      source = "tasks/dilated_conv/pack.cu",
      grid = { chunks, outputs // 32, 1 },
      block = 256,
      defines = defines,
      args = { t.weight, t.bias, t.gamma, t.beta, t.mean, t.variance, statistics.EPSILON, packed, s.channels },
    },
    launch(main),
  }
end

---Adds to a family what the two have in common.
---@param least_work fun(p: table, s: table): table
---@param family table
---@return table family
local function complete(least_work, family)
  merge(family.params, { operands = OPERAND_NAMES, tile_channels = { 64, 128, 256 } })
  merge(family.derived, {
    split = function(operands) return OPERANDS[operands].terms > 1 end,
    packed_chunk_bytes = function(operands, split, tile_channels)
      return TAPS * (split and 2 or 1) * tile_channels * 32 + 16 * OPERANDS[operands].chunk + 128
    end,
    stage_bytes = function(operands, packed_chunk_bytes)
      return 4 * (TILE_SEGMENTS + 2) * OPERANDS[operands].chunk * SEGMENT + packed_chunk_bytes
    end,
  })
  merge(family.constraints, {
    has_instruction = function(operands, device) return device.arch >= OPERANDS[operands].arch end,
    -- Split operands would pass the looser classes too, but only ever more slowly.
    suits_class = function(operands, split, precision)
      return split == (precision == "fp32") and (operands ~= "fp16" or precision == "fp16")
    end,
    tile_has_work = function(tile_channels, shape) return tile_channels <= widest_tile(shape, 256) end,
    -- A window reaches up to six dilations past the start of a sample.
    positions_fit_int = function(length) return length < 1 << 28 end,
    shared_fits = function(shared_bytes, device) return shared_bytes <= device.max_shared_bytes end,
  })
  family.work = function(p, s)
    local work, format = least_work(p, s), OPERANDS[p.operands]
    return { bytes = work.bytes, flops = work.flops * format.terms, unit = format.unit }
  end
  return family
end

local mma = {
  params = { warp_channels = { 32, 64, 128 }, stages = { 2, 3, 4 } },
  derived = {
    threads = function(tile_channels, warp_channels) return TILE_SEGMENTS * 32 * tile_channels // warp_channels end,
    shared_bytes = function(stages, stage_bytes) return stages * stage_bytes end,
  },
  constraints = {
    -- Each column of warps prepares the same activations again.
    one_or_two_warp_columns = function(threads) return threads == 128 or threads == 256 end,
  },
  default = function(_, _, precision)
    return { operands = BEST_OPERANDS[precision], tile_channels = 64, warp_channels = 64, stages = 2 }
  end,
  hints = function(s, _, precision)
    local operands, narrow = BEST_OPERANDS[precision], widest_tile(s, 128)
    return {
      { operands = operands, tile_channels = narrow, warp_channels = narrow, stages = 3 },
      { operands = operands, tile_channels = 256, warp_channels = 128, stages = 3 },
    }
  end,
  plan = function(p, s, t, device)
    return pack_then(p, s, t, {
      source = "tasks/dilated_conv/mma.cu",
      grid = position_tiles(s) * ceil_div(s.channels, p.tile_channels),
      block = p.threads,
      defines = { WARP_CHANNELS = p.warp_channels },
      dependent = device.arch >= 90,
    })
  end,
}

---@param s table
---@param operands string
---@param changes table
---@return table
local function hopper_hint(s, operands, changes)
  local split, tile_channels = OPERANDS[operands].terms > 1, widest_tile(s, 256)
  local crowded = split and tile_channels == 256
  return merge({
    operands = operands, tile_channels = tile_channels, stages = crowded and 3 or 6, cluster = 1,
    read_ahead = operands == "tf32", take_turns = false, stream_stores = false, l2_promotion = 128, staged = false,
    prefetch = 0, unroll = 1,
  }, changes)
end

local hopper = {
  params = {
    stages = { 3, 4, 5, 6 },
    -- Blocks that share each read of the weights.
    cluster = { 1, 2 },
    -- Prepares the next chunk's activations while the products run.
    read_ahead = { false, true },
    -- The two warpgroups start their products in strict alternation.
    take_turns = { false, true },
    stream_stores = { false, true },
    l2_promotion = { 128, 256 },
    -- As much of a finished tile as fits beside the ring is stored by TMA during the next tile's products.
    staged = { false, true },
    -- Chunks by which a request to L2 runs ahead of the load.
    prefetch = { 0, 4 },
    -- Of the loop over chunks, so that several share one search for their residuals' registers.
    unroll = { 1, 4 },
  },
  derived = {
    chunks = function(operands, channels) return ceil_div(channels, OPERANDS[operands].chunk) end,
    ring_bytes = function(stages, stage_bytes) return round_up(stages * (stage_bytes + 16), 128) end,
    staged_chunk_bytes = function(operands) return 4 * TILE_SEGMENTS * OPERANDS[operands].chunk * SEGMENT end,
    staged_chunks = function(staged, staged_chunk_bytes, ring_bytes, chunks, operands, tile_channels, device)
      local room = math.max(device.max_shared_bytes - ring_bytes - STAGING_BARRIER_BYTES, 0) // staged_chunk_bytes
      return staged and math.min(room, chunks, tile_channels // OPERANDS[operands].chunk) or 0
    end,
    shared_bytes = function(staged, staged_chunks, staged_chunk_bytes, ring_bytes)
      return ring_bytes + (staged and staged_chunks * staged_chunk_bytes + STAGING_BARRIER_BYTES or 0)
    end,
  },
  constraints = {
    hopper = function(device) return device.arch == 90 end,
    aligned_for_tma = function(shape) return is_aligned(shape) end,
    room_to_stage = function(staged, staged_chunks) return not staged or staged_chunks > 0 end,
    only_direct_stores_stream = function(staged, stream_stores) return not (staged and stream_stores) end,
    -- Staged tiles overlap past a narrow strip, and only one of the two might take the exact path.
    one_writer = function(staged, split, operands, shape)
      return not (staged and (split or OPERANDS[operands].is_scaled)) or select(2, spacing(shape)) % SEGMENT == 0
    end,
    whole_groups = function(chunks, unroll) return chunks % unroll == 0 end,
    -- Split operands have no registers to spare for waiting residuals.
    registers_to_unroll = function(unroll, split) return unroll == 1 or not split end,
    registers = function(read_ahead, split, tile_channels)
      return not (read_ahead and split and tile_channels == 256)
    end,
  },
  default = function(s, _, precision) return hopper_hint(s, BEST_OPERANDS[precision], {}) end,
  hints = function(s, _, precision)
    local hints, operands = {}, BEST_OPERANDS[precision]
    -- The ring and the staging share the memory, so a staged design takes one of two shorter rings.
    local long, short = precision == "fp32" and 3 or 4, 3
    for i, changes in ipairs {
      { staged = true, stages = long, prefetch = 4, unroll = 4 },
      { staged = true, stages = long, unroll = 4, take_turns = true },
      { staged = true, stages = long },
      { staged = true, stages = short, prefetch = 4, unroll = 4 },
      { staged = true, stages = long, unroll = 4, read_ahead = true },
      { staged = true, stages = long, prefetch = 4, unroll = 4, cluster = 2 },
      { unroll = 4 },
      { prefetch = 4 },
    } do
      hints[i] = hopper_hint(s, operands, changes)
    end
    hints[#hints + 1] = precision == "tf32" and
      hopper_hint(s, "tf32", { staged = true, stages = 4, prefetch = 4, unroll = 4, take_turns = true }) or nil
    return hints
  end,
  plan = function(p, s, t, device)
    local jobs = ceil_div(position_tiles(s), p.cluster) * ceil_div(s.channels, p.tile_channels)
    local function segments_of(buffer)
      return tensor_map {
        buffer = buffer, dims = { s.length, s.channels, s.n }, box = { SEGMENT, OPERANDS[p.operands].chunk, 1 },
        swizzle = 128, l2_promotion = p.l2_promotion,
      }
    end
    return pack_then(p, s, t, {
      source = "tasks/dilated_conv/hopper.cu",
      grid = math.min(jobs, device.sm_count // p.cluster) * p.cluster,
      block = 384,
      cluster = p.cluster > 1 and p.cluster or nil,
      defines = {
        CLUSTER = p.cluster, READ_AHEAD = p.read_ahead, TAKE_TURNS = p.take_turns, STREAM_STORES = p.stream_stores,
        STAGED_CHUNKS = p.staged_chunks, PREFETCH = p.prefetch, UNROLL = p.unroll,
      },
      dependent = true,
      args = { jobs, segments_of(t.x), segments_of(t.y) },
    })
  end,
}

---@param least_work fun(p: table, s: table): table the task's bytes and fp32 operations
---@return table<string, table> families
return function(least_work) return { mma = complete(least_work, mma), hopper = complete(least_work, hopper) } end
