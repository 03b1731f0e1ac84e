-- The generated kernel for a product of matrices, and so for a convolution. A block takes one tile of the result, and
-- passes both operands through shared memory. They are read through any rearrangement, and the sums go through the
-- region's epilogue before they are stored.
local expression = require "tuner.fusion.expression"
local index = require "tuner.fusion.index"
local launch = require "tuner.fusion.launch"

local product = {}

local STEP = 16 -- terms in shared memory at once
local RUN = 16 * STEP -- terms that are summed by themselves, which keeps a long sum accurate

local LOAD = [[
#pragma unroll
            for (Index turn = 0; turn < $turns; turn++) {
                const Index element = threadIdx.x + turn * $threads, line = element $line, within = element $within;
                const Index $coordinate = first_$coordinate + line, term = step + within;
                $real value = 0;
                if ($coordinate < $size && term < end) {
$read
                }
                $panel[within][line / $pack].at[line % $pack] = value;
            }]]

local PRODUCT = [[
    __shared__ Pack<$real, $pack> left[$step][$tile_m / $pack + 1], right[$step][$tile_n / $pack + 1];
    const Index first_column = Index(blockIdx.x) % $tiles_n * $tile_n;
    const Index first_row = Index(blockIdx.x) / $tiles_n % $tiles_m * $tile_m;
    const Index matrix = Index(blockIdx.x) / $tiles_n / $tiles_m, part = blockIdx.y;
    const Index end = (part + 1) * $part_terms < $k ? (part + 1) * $part_terms : $k;
    const int x = threadIdx.x % $across, y = threadIdx.x / $across;
    $real total[$rows][$columns] = {};
    for (Index run = part * $part_terms; run < end; run += $run) {
        $real sum[$rows][$columns] = {};
        for (Index step = run; step < run + $run && step < end; step += $step) {
$load_left
$load_right
            __syncthreads();
#pragma unroll
            for (int term = 0; term < $step; term++) {
                Pack<$real, $pack> a[$rows / $pack], b[$columns / $pack];
#pragma unroll
                for (int i = 0; i < $rows / $pack; i++) a[i] = left[term][i * $down + y];
#pragma unroll
                for (int j = 0; j < $columns / $pack; j++) b[j] = right[term][j * $across + x];
#pragma unroll
                for (int i = 0; i < $rows; i++)
#pragma unroll
                    for (int j = 0; j < $columns; j++)
                        sum[i][j] += a[i / $pack].at[i % $pack] * b[j / $pack].at[j % $pack];
            }
            __syncthreads();
        }
#pragma unroll
        for (int i = 0; i < $rows; i++)
#pragma unroll
            for (int j = 0; j < $columns; j++) total[i][j] += sum[i][j];
    }
#pragma unroll
    for (int i = 0; i < $rows; i++) {
#pragma unroll
        for (int j = 0; j < $columns; j++) {
            const Index row = first_row + (i / $pack * $down + y) * $pack + i % $pack;
            const Index column = first_column + (j / $pack * $across + x) * $pack + j % $pack;
            if (row >= $m || column >= $n) continue;
$store
        }
    }
]]

-- What the epilogue finds in the product's place.
product.TOTAL = { variable = "total[i][j]" }

---The sizes in the kernel's text. `parts` above 1 cuts the sums up, and asks for a second pass over their parts.
---@param context Context
---@param node Node
---@return table<string, integer>
function product.tiling(context, node)
  local rank = #node.shape
  local m, n, k = node.shape[rank - 1], node.shape[rank], node.inputs[1].shape[rank]
  local function side(size)
    local tile = context.tile_size
    while tile >= 2 * size do tile = tile // 2 end
    return tile
  end
  local tile_m, tile_n = side(m), side(n)
  local across = math.min(tile_n, 16)
  local down = math.min(tile_m, context.block_threads // across, STEP * math.min(tile_m, tile_n) // across)
  local tiles_m, tiles_n, matrices = index.ceil_div(m, tile_m), index.ceil_div(n, tile_n), node.count // (m * n)
  local blocks = matrices * tiles_m * tiles_n
  local part_terms = RUN * index.ceil_div(k, RUN * math.max(1, math.min(2 * context.sm_count // blocks, k // RUN // 2)))
  return {
    m = m, n = n, k = k, matrices = matrices, tile_m = tile_m, tile_n = tile_n, tiles_m = tiles_m, tiles_n = tiles_n,
    blocks = blocks, across = across, down = down, threads = across * down, rows = tile_m // down,
    columns = tile_n // across, pack = math.min(tile_m // down, tile_n // across, context.vector_width),
    step = STEP, run = RUN, part_terms = part_terms, parts = index.ceil_div(k, part_terms),
  }
end

---Neighbouring threads read along the dimension in which the operand is contiguous.
---@param context Context
---@param body Body
---@param node Node
---@param tiling table<string, integer>
---@param is_left boolean
---@return string
local function load_operand(context, body, node, tiling, is_left)
  local operand, rank, real = node.inputs[is_left and 1 or 2], #node.shape, body:real(node.type)
  local coordinate, size, tile = "column", tiling.n, tiling.tile_n
  if is_left then coordinate, size, tile = "row", tiling.m, tiling.tile_m end
  local line, term = index.variable(coordinate, size), index.variable("term", tiling.k)
  local at = { is_left and line or term, is_left and term or line }
  if rank == 3 then table.insert(at, 1, index.variable("matrix", tiling.matrices)) end
  local along_terms = is_left ~= (expression.contiguous_dims(context.locate, operand)[rank - 1] or false)
  body:statement("value = %s;", expression.read(body, context.locate, operand, { at }, real)[1])
  return (LOAD:gsub("%$([%a_]+)", {
    turns = STEP * tile // tiling.threads, threads = tiling.threads, pack = tiling.pack, real = real, size = size,
    line = along_terms and "/ " .. STEP or "% " .. tile, within = along_terms and "% " .. STEP or "/ " .. tile,
    coordinate = coordinate, panel = is_left and "left" or "right", read = body:flush((" "):rep(20)),
  }))
end

---@param context Context
---@param node Node the product
---@param tiling table<string, integer>
---@param result Node what is stored, in which the product is located at product.TOTAL
---@param target Storage dense, with a result for each part
---@return Kernel
function product.kernel(context, node, tiling, result, target)
  local body = launch.body(context)
  ---@type table<string, any>
  local fields = setmetatable({ real = body:real(node.type) }, { __index = tiling })
  fields.load_left = load_operand(context, body, node, tiling, true)
  fields.load_right = load_operand(context, body, node, tiling, false)
  local position = index.sum({ index.variable("matrix", tiling.matrices), index.variable("row", tiling.m),
                               index.variable("column", tiling.n) }, { tiling.m * tiling.n, tiling.n, 1 })
  local values = expression.read(body, context.locate, result, { index.split(body.define, position, result.shape) })
  local flat = { buffer = target.buffer, offset = 0, strides = { node.count, 1 } }
  body:store(flat, { { index.variable("part", tiling.parts), position } }, values)
  fields.store = body:flush((" "):rep(12))
  body.largest_index = math.max(body.largest_index, tiling.k + tiling.part_terms)
  return launch.finish(body, tiling.blocks, { tiling.blocks, tiling.parts, 1 }, tiling.threads,
                       (PRODUCT:gsub("%$([%a_]+)", fields)))
end

return product
