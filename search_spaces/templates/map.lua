-- Any expression: elementwise operators, views, gathers and short reductions. It has no `match`, since it takes what
-- the other templates leave.
local statistics = require "templates.statistics"

local VECTOR_BYTES = 16
local LEAST_RUN_VECTORS = 64
-- Values in one thread; more would spill.
local MOST_VALUES = 32

---How many elements of the narrowest of the large tensors make a whole vector.
---@param region Region
---@return integer
local function full_width(region)
  local element_bytes = region.output.bytes // region.output.count
  for _, tensor in ipairs(region.arguments) do
    if tensor.count >= region.output.count then
      element_bytes = math.min(element_bytes, tensor.bytes // tensor.count)
    end
  end
  return math.min(VECTOR_BYTES // element_bytes, 8)
end

---The fewest neighbours that share a broadcast value, as a plane shares its channel's scale.
---@param region Region
---@return integer?
local function shortest_run(region)
  local members, seen, shortest = { region.result }, {}, nil
  for _, member in ipairs(members) do
    local node = member.op == "batch_norm" and member.definition or member
    for _, input in ipairs(statistics.is_elementwise(node) and node.inputs or {}) do
      local run = 1
      for back = 0, input.count > 1 and input.count < node.count and #node.shape - 1 or -1 do
        if (input.shape[#input.shape - back] or 1) > 1 then break end
        run = run * node.shape[#node.shape - back]
      end
      shortest = run > 1 and math.min(run, shortest or run) or shortest
      members[#members + 1], seen[input] = input.count == node.count and not seen[input] and input or nil, true
    end
  end
  return shortest
end

local vectors = {
  params = { block = { 64, 128, 256, 512, 1024 }, width = { 1, 2, 4, 8 }, unroll = { 1, 2, 4, 8 } },
  constraints = {
    fits_registers = function(block, width, unroll) return width * unroll <= MOST_VALUES * math.min(1, 512 / block) end,
    has_a_vector = function(width, count) return width <= count end,
    unrolling_leaves_blocks = function(block, width, unroll, count, device)
      return unroll == 1 or count >= block * width * unroll * device.sm_count
    end,
  },
  -- A small map is all latency, so it is spread as thinly as it can be. A large one streams fastest with one vector a
  -- thread, in blocks that are large enough not to be held up by their own launches.
  default = function(s, device, _, region)
    local threads, width = device.sm_count * device.max_threads_per_sm, full_width(region)
    if s.count <= threads // 8 then return { block = 128, width = 1, unroll = 1 } end
    return { block = 256, width = width, unroll = 1 }
  end,
  hints = function(_, _, _, region)
    local width = full_width(region)
    return { { block = 256, width = width, unroll = 2 }, { block = 512, width = width, unroll = 1 },
             { block = 256, width = width, unroll = 4 }, { block = 128, width = width, unroll = 1 } }
  end,
  plan = function(p, s, region, device)
    local code, has_tail = region:functors(), s.count % p.width > 0
    for suffix, width in pairs { [""] = p.width, _one = has_tail and 1 or nil } do
      code:load("load" .. suffix, region.result, { shape = { s.count }, width = width })
      code:store("store" .. suffix, { shape = { s.count }, width = width })
    end
    local run = shortest_run(region)
    run = run and run % p.width > 0 and run >= LEAST_RUN_VECTORS * p.width and run or nil
    if run then
      code:load("load_in_run", region.result, { shape = { s.count // run, run }, width = p.width, is_peeled = true })
    end
    return launch {
      code = code:source "templates/map.cuh",
      kernel = "map",
      grid = ceil_div(s.count // p.width, p.block * p.unroll),
      block = p.block,
      dependent = device.arch >= 90,
      defines = { BLOCK = p.block, WIDTH = p.width, UNROLL = p.unroll, HAS_TAIL = has_tail, RUN = run,
                  RESIDENT = run and p.unroll == 1 and p.block >= 128 and device.max_threads_per_sm // p.block or nil },
      args = { i64(s.count), table.unpack(region.arguments) },
    }
  end,
}

---The result as a matrix down whose rows its largest inputs are contiguous; nil where they run along with it.
---@param region Region
---@return integer? rows
local function transposed_rows(region)
  local contiguous, rows, found = region:contiguous_dims(region.result), 1, nil
  for dim, size in ipairs(region.result.shape) do
    rows = rows * size
    found = contiguous[dim] and rows or found
  end
  return found ~= rows and found or nil
end

---@param size integer
---@param limit integer a power of two
---@return integer the greatest power of two, up to the limit, that divides the size
local function dividing(size, limit)
  return math.min(size & -size, limit)
end

local tiles = {
  params = { block = { 128, 256, 512 }, tile_rows = { 32, 64, 128, 256 }, tile_columns = { 4, 8, 16, 32, 64, 128 } },
  constraints = {
    transposes = function(region) return transposed_rows(region) ~= nil end,
    fills_threads = function(block, tile_rows, tile_columns, region)
      return tile_rows * tile_columns >= block * full_width(region) and tile_rows * tile_columns <= block * MOST_VALUES
    end,
    fits_shared_memory = function(tile_rows, tile_columns, region)
      return tile_rows * tile_columns <= (region.value_type == "f64" and 4096 or 8192)
    end,
  },
  default = function(s, device, _, region)
    local rows, tile_columns = transposed_rows(region) or 1, 4
    while tile_columns < math.min(s.count // rows, 64) do tile_columns = 2 * tile_columns end
    if tile_columns == 64 and rows >= 64 and s.count >= 64 * device.sm_count * device.max_threads_per_sm and
      full_width(region) <= 4 then return { block = 256, tile_rows = 64, tile_columns = 64 } end
    return { block = 128, tile_rows = math.max(32, 1024 // tile_columns), tile_columns = tile_columns }
  end,
  plan = function(p, s, region, device)
    local code, rows = region:functors(), transposed_rows(region) or 1
    local columns, width = s.count // rows, full_width(region)
    local row_width, column_width = dividing(rows, width), dividing(columns, math.min(width, p.tile_columns))
    code:load("load", region.result, { shape = { rows, columns }, along = 1, width = row_width })
    code:store("store", { shape = { rows, columns }, width = column_width })
    return launch {
      code = code:source "templates/transpose.cuh",
      kernel = "transpose",
      grid = ceil_div(rows, p.tile_rows) * ceil_div(columns, p.tile_columns),
      block = p.block,
      dependent = device.arch >= 90,
      defines = { BLOCK = p.block, TILE_ROWS = p.tile_rows, TILE_COLUMNS = p.tile_columns, ROW_WIDTH = row_width,
                  COLUMN_WIDTH = column_width },
      args = { i64(rows), i64(columns), table.unpack(region.arguments) },
    }
  end,
}

return { dimensions = { "count" }, families = { tiles = tiles, vectors = vectors } }
