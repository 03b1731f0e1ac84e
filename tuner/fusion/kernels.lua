-- The two commonest kinds of generated kernel: one computes each element of a fused expression, the other reduces it
-- along a dimension. Both arrange their threads so that memory is read and written in whole vectors and sectors.
local dialect = require "tuner.fusion.dialect"
local expression = require "tuner.fusion.expression"
local graph = require "tuner.graph.graph"
local index = require "tuner.fusion.index"
local launch = require "tuner.fusion.launch"

local kernels = {}

-- A map with more of rounding's marks would take seconds to compile.
local MOST_MARKS = 150

---@param context Context
---@param count integer of the elements that a kernel goes through
---@return integer
local function vector_width(context, count)
  return count < (context.least_for_vectors or 0) and 1 or context.vector_width
end

---For a transposition: each thread takes a tile that is a vector wide along both contiguous dimensions, and up to
---eight neighbouring threads line up along the one that is read, which makes a 128-byte line.
---@param body Body
---@param shape integer[]
---@param written integer
---@param read integer
---@param width integer
---@return Lanes, integer items
local function tiles(body, shape, written, read, width)
  local across, down = index.gcd(shape[written], width), index.gcd(shape[read], width)
  local team = index.gcd(shape[read] // down, 8)
  local sizes, lanes = graph.copy(shape, read, shape[read] // (down * team)), {}
  sizes[written], sizes[#shape + 1], sizes[#shape + 2] = 1, shape[written] // across, team
  local items = graph.product(sizes)
  local tile = index.split(body.define, index.variable("item", items), sizes)
  local member = table.remove(tile)
  local column = table.remove(tile)
  for lane = 0, across * down - 1 do
    local at = graph.copy(tile, written, index.sum({ column }, { across }, lane % across))
    at[read] = index.sum({ tile[read], member }, { down * team, down }, lane // across)
    lanes[lane + 1] = at
  end
  return lanes, items
end

---@param context Context
---@param node Node
---@param target Storage
---@param is_scalar? boolean whether a thread takes one element
---@return Kernel
function kernels.map(context, node, target, is_scalar)
  local body, locate, shape, written, read = launch.body(context), context.locate, node.shape, nil, nil
  for dim, size in ipairs(shape) do
    if size > 1 and (not written or target.strides[dim] < target.strides[written]) then written = dim end
  end
  local contiguous = expression.contiguous_dims(locate, node)
  for dim = 1, #shape do
    if contiguous[dim] and dim ~= written then read = dim end
  end
  local lanes, items
  if is_scalar then
    lanes, items = launch.runs(body, shape, written or #shape, 1)
  elseif read then
    lanes, items = tiles(body, shape, written, read, vector_width(context, node.count))
  else
    local width = vector_width(context, node.count) * (dialect.types[target.buffer.type].bytes < 4 and 2 or 1)
    lanes, items = launch.runs(body, shape, written or #shape, index.gcd(node.count, width))
  end
  body:store(target, lanes, expression.read(body, locate, node, lanes))
  local kernel = launch.for_items(context, body, items, body:flush("    ") .. "\n")
  if not is_scalar and select(2, kernel.text:gsub("rounded%(", "")) > MOST_MARKS then
    return kernels.map(context, node, target, true)
  end
  kernel.not_in_place = {}
  for _, load in ipairs(body.loads) do
    if load.storage.offset ~= target.offset or not body.stored[index.text(load.position)] then
      kernel.not_in_place[load.storage.buffer] = true
    end
  end
  return kernel
end

-- A team of threads shares each item. Its members step through the reduced dimension, then fold in shared memory.
local REDUCE = [[
    __shared__ $real partial[$outputs][$block];
    const Index member = threadIdx.x / $spacing % $team;
    const Index item = Index(blockIdx.x) * $teams + $which;
    const Index part = blockIdx.y;
    $real total[$outputs];
    for (int lane = 0; lane < $outputs; lane++) total[lane] = $start;
    if (item < Index(items)) {
#pragma unroll $unroll
        for (Index step = part * $team + member; step < $steps; step += $stride) {
$accumulate
        }
    }
    for (Index half = $team / 2; half > 0; half /= 2) {
        if (member < 2 * half)
            for (int lane = 0; lane < $outputs; lane++) partial[lane][threadIdx.x] = total[lane];
        __syncthreads();
        if (member < half)
            for (int lane = 0; lane < $outputs; lane++) {
                const $real other = partial[lane][threadIdx.x + half * $spacing];
                total[lane] = $fold;
            }
    }
    if (member != 0 || item >= Index(items)) return;
$store
]]

---How a reduction's work is shared out. `parts` above 1 asks for a second pass over that many partial results.
---@class Reduction
---@field along boolean whether neighbouring threads read along the reduced dimension, or across it
---@field width integer
---@field items integer
---@field steps integer
---@field team integer
---@field parts integer

---@param context Context
---@param node Node
---@return Reduction
function kernels.share_reduction(context, node)
  local x, dim, block = node.inputs[1], node.attributes.dim, context.block_threads
  local length = x.shape[dim]
  local along = node.count == 1 or expression.contiguous_dims(context.locate, x)[dim] or false
  local width = index.gcd(along and length or node.count, vector_width(context, x.count))
  local items, steps = along and node.count or node.count // width, along and length // width or length
  -- Across, eight threads make a 128-byte line; fewer items than that leave room for larger teams.
  local team, largest_team = 1, along and block or block // math.min(items, 8)
  while 2 * team <= largest_team and 2 * team <= steps do team = 2 * team end
  -- Enough threads to fill each SM twice over are enough; beyond that, longer loops mean less folding.
  local enough = 4096 * context.sm_count
  while team > (along and 32 or 1) and items * team > 2 * enough do team = team // 2 end
  -- A second launch pays only when each thread still has this many steps to take.
  local least_steps = 16
  local parts = math.max(1, math.min(enough // (items * team), steps // (team * least_steps)))
  return { along = along, width = width, items = items, steps = steps, team = team, parts = parts }
end

---@param context Context
---@param node Node
---@param share Reduction
---@param target Storage shaped like `node`, but with `share.parts` elements along the reduced dimension
---@return Kernel
function kernels.reduce(context, node, share, target)
  local body, dim, reduction = launch.body(context), node.attributes.dim, dialect.reductions[node.attributes.kind]
  local block, real = context.block_threads, body:real(node.type)
  local outputs, teams = share.along and 1 or share.width, block // share.team
  local step, inputs, totals = index.variable("step", share.steps), {}, {}
  local results = launch.runs(body, node.shape, #node.shape, outputs)
  for lane = 1, share.width do
    local position = share.along and index.sum({ step }, { share.width }, lane - 1) or step
    inputs[lane] = graph.copy(results[math.min(lane, outputs)], dim, position)
  end
  for lane, value in ipairs(expression.read(body, context.locate, node.inputs[1], inputs, real)) do
    local slot = math.min(lane, outputs)
    totals[slot] = ("total[%d]"):format(slot - 1)
    body:statement("%s = %s;", totals[slot], dialect.apply(reduction.formula, real, totals[slot], value))
  end
  local accumulate = body:flush((" "):rep(12))
  results = launch.runs(body, node.shape, #node.shape, outputs)
  for _, at in ipairs(results) do at[dim] = index.variable("part", share.parts) end
  body:store(target, results, totals)
  local statements = REDUCE:gsub("%$(%a+)", {
    real = real, block = block, outputs = outputs, team = share.team, teams = teams, steps = share.steps,
    spacing = share.along and 1 or teams,
    which = share.along and "threadIdx.x / " .. share.team or "threadIdx.x % " .. teams,
    unroll = context.rounding and 1 or 4, -- loads do not pass rounding's marks, and those are slow to compile
    stride = share.team * share.parts, start = dialect.literal(reduction.start, real),
    fold = dialect.apply(reduction.formula, real, "total[lane]", "other"),
    accumulate = accumulate, store = body:flush("    "),
  })
  return launch.finish(body, share.items, { index.ceil_div(share.items, teams), share.parts, 1 }, block, statements)
end

return kernels
