-- kernels/templates/matmul/skinny.cuh: a matrix times a few vectors, at the speed of memory, on any GPU.
local product = require "templates.matmul.product"

local BLOCK = 256
local MOST_VALUES = 64 -- in one thread and in flight
local USUAL_LOADS = 8
local MOST_ACROSS_ROWS = 32 -- sums in one thread, where all of them pass through shared memory

---@param operands_in Operands
---@return table
return function(operands_in)
  ---@return Operand wide, Operand narrow, integer width the neighbours in one load of the first
  local function sides(s, region)
    local wide, narrow = table.unpack(operands_in(region))
    if s.n >= s.m then wide, narrow = narrow, wide end
    local width = product.bytes_of(wide.view and wide.view.type or wide.node.type) < 4 and 8 or 4
    if not wide.along_k and width * narrow.rows > MOST_ACROSS_ROWS then width = 4 end
    while (wide.along_k and s.k or wide.rows) % width ~= 0 do width = width // 2 end
    return wide, narrow, width
  end

  local function block_count(k_lanes, rows, s, region)
    local wide, _, width = sides(s, region)
    return s.batch * ceil_div(wide.rows, BLOCK // k_lanes * (wide.along_k and rows or width))
  end

  local function pieces_of_k(s, region)
    local wide, _, width = sides(s, region)
    return wide.along_k and s.k // width or s.k
  end

  ---Long runs of memory for each warp, and then enough threads on each row to fill the device.
  local function start(s, device, region, rows)
    local wide, _, width = sides(s, region)
    local pieces, wanted = pieces_of_k(s, region), 4 * device.sm_count
    local config = { k_lanes = wide.along_k and 4 or 8, rows = wide.along_k and rows or 1, unroll = 4, slices = 1 }
    local function has_more_for(threads) return pieces >= 2 * threads * config.unroll end
    while wide.along_k and config.k_lanes < 32 and pieces >= 2 * config.k_lanes do
      config.k_lanes = 2 * config.k_lanes
    end
    while config.k_lanes < BLOCK and has_more_for(config.k_lanes) and
      (wide.along_k and block_count(config.k_lanes, rows, s, region) < 4 * wanted or
        not wide.along_k and 2 * wide.rows <= BLOCK // config.k_lanes * width) do
      config.k_lanes = 2 * config.k_lanes
    end
    while config.slices < 128 and has_more_for(config.k_lanes * config.slices) and
      block_count(config.k_lanes, rows, s, region) * config.slices < (wide.along_k and device.sm_count or wanted) do
      config.slices = 2 * config.slices
    end
    local more = width < 4 and pieces >= 16 * config.k_lanes * config.slices and 2 or 1 -- of loads that are narrow
    config.unroll = math.min(config.unroll * more, more * USUAL_LOADS // config.rows)
    return config
  end

  return {
    params = { k_lanes = { 4, 8, 16, 32, 64, 128, 256 }, rows = { 1, 2, 4 }, unroll = { 1, 2, 4, 8 },
               slices = product.SLICE_COUNTS },
    constraints = {
      is_skinny = function(m, n, region) return math.min(m, n) <= product.MOST_FEW and not region.match.is_layer end,
      fits_registers = function(rows, unroll, shape, region)
        local wide, _, width = sides(shape, region)
        return (wide.along_k or rows == 1) and rows * unroll * width <= MOST_VALUES
      end,
      lanes_have_work = function(k_lanes, slices, shape, region)
        return k_lanes * slices <= math.max(8, pieces_of_k(shape, region))
      end,
      slices_fill_idle_sms = function(k_lanes, rows, slices, shape, region, device)
        return slices == 1 or block_count(k_lanes, rows, shape, region) * slices <= 16 * device.sm_count
      end,
    },
    -- Rows in one thread share their loads of the vectors, but leave fewer blocks.
    default = function(s, device, _, region)
      local rows_per_sm = s.batch * math.max(s.m, s.n) // device.sm_count
      return start(s, device, region, rows_per_sm >= 15 and 4 or rows_per_sm >= 7 and 2 or 1)
    end,
    hints = function(s, device, _, region)
      return { start(s, device, region, 1), start(s, device, region, 2), start(s, device, region, 4) }
    end,
    plan = function(p, s, region, device)
      local code, wide, narrow, width = region:functors(), sides(s, region)
      local depth, view = wide.along_k and width or 1, wide.along_k and s.batch == 1 and wide.view
      local partials, add_slices = product.partial_sums(region, p.slices, device)
      local element_bytes = view and view.strides[3] == 1 and product.bytes_of(view.type) or 0
      code:load("wide", wide.node, { shape = wide.node.shape, along = wide.along_k and 3 or 2, width = width })
      code:load("narrow", narrow.node, { shape = narrow.node.shape, width = depth })
      code:epilogue("finish", { shape = { s.batch, s.m, s.n } })
      code:store("store", { shape = { s.batch, s.m, s.n } })
      local sizes = { s.batch, wide.rows, s.k, p.slices, round_up(ceil_div(s.k, p.slices), depth * p.k_lanes) }
      return {
        launch {
          code = code:source "templates/matmul/skinny.cuh",
          kernel = "skinny",
          grid = block_count(p.k_lanes, p.rows, s, region) * p.slices,
          block = BLOCK,
          dependent = product.overlaps(device, partials and partials.bytes or 0),
          defines = {
            BLOCK = BLOCK, FEW = narrow.rows, WIDE_IS_A = s.m > s.n, ALONG_K = wide.along_k, WIDTH = width,
            ROWS = wide.along_k and p.rows or width, K_LANES = p.k_lanes, UNROLL = p.unroll, PARTIAL = partials ~= nil,
            ROW_BYTES = view and view.strides[2] * element_bytes or 0, ELEMENT_BYTES = element_bytes,
            WIDE_BATCHES = wide.batches, NARROW_BATCHES = narrow.batches,
          },
          args = product.joined({ view and view.address or nullptr, partials or nullptr }, sizes, region.arguments),
        },
        add_slices,
      }
    end,
    work = function(_, s, region) return product.work(s, region, "fp32", 1) end,
  }
end
