-- What every generated kernel has: its parameters, its grid, and the items that its threads take.
local Body = require "tuner.fusion.body"
local dialect = require "tuner.fusion.dialect"
local graph = require "tuner.graph.graph"
local index = require "tuner.fusion.index"

---@class Kernel
---@field text string from the first parameter on; kernels with the same text are one kernel
---@field grid integer[]
---@field block integer
---@field pointers { buffer: LoweredBuffer, offset: integer }[]
---@field items? integer the last argument
---@field is_dependent? boolean it waits for the launch before it by itself
---@field is_cooperative? boolean its blocks wait for each other
---@field subgraphs? Subgraph[] the regions that it runs side by side
---@field not_in_place? table<LoweredBuffer, boolean> what must not share memory with the result; everything, when nil

---What a kernel is written with.
---@class Context
---@field locate Locator
---@field widens boolean whether values of wide types are computed in double, Real being float
---@field sm_count integer
---@field block_threads integer a power of two
---@field vector_width integer elements of four bytes in one access
---@field least_for_vectors? integer with fewer elements, a map or a reduction takes one at a time
---@field tile_size integer the side of a product's tile
---@field rounding? table set where the graph has rounding's marks

local launch = {}

local INT_LIMIT = 1 << 31

---@param context Context
---@return Body
function launch.body(context)
  return Body.new(context.widens)
end

---@param pointer table
---@return string
local function pointee_of(pointer)
  return (pointer.written and "" or "const ") .. dialect.types[pointer.buffer.type].name
end

---The number of items is an argument where it fits, so that plain conversions of any size share a kernel.
---@param body Body
---@param items integer
---@param grid integer[]
---@param block integer
---@param statements string
---@return Kernel
function launch.finish(body, items, grid, block, statements)
  local parameters = {}
  local kernel = { grid = grid, block = block, pointers = body.pointers, items = items < INT_LIMIT and items or nil }
  for i, pointer in ipairs(body.pointers) do
    parameters[i] = ("%s *%s"):format(pointee_of(pointer), pointer.name)
  end
  parameters[#parameters + 1] = kernel.items and "int items"
  kernel.text = ("%s) {\n    typedef unsigned %s Index;\n%s%s}\n"):format(
    table.concat(parameters, ", "), math.max(body.largest_index, items) < INT_LIMIT and "int" or "long long",
    kernel.items and "" or ("    const Index items = %d;\n"):format(items), statements)
  return kernel
end

local ITEM = [[
    const Index item = Index(blockIdx.x) * %d + threadIdx.x;
    if (item >= Index(items)) return;
]]

---A kernel in which each thread runs the statements for one `item`.
---@param context Context
---@param body Body
---@param items integer
---@param statements string
---@return Kernel
function launch.for_items(context, body, items, statements)
  local block = context.block_threads
  return launch.finish(body, items, { index.ceil_div(items, block), 1, 1 }, block, ITEM:format(block) .. statements)
end

---One launch for kernels that do not depend on each other: a row of its grid for each.
---@param parts Kernel[] from launch.for_items, with the same block
---@return Kernel
function launch.side_by_side(parts)
  local joined, parameters, calls = { grid = { 1, #parts, 1 }, block = parts[1].block, pointers = {},
                                      is_dependent = true }, {}, {}
  for row, part in ipairs(parts) do
    local arguments = {}
    for i, pointer in ipairs(part.pointers) do
      arguments[i] = "a" .. #parameters
      table.insert(parameters, ("%s *%s"):format(pointee_of(pointer), arguments[i]))
      table.insert(joined.pointers, pointer)
    end
    arguments[#arguments + 1], joined.grid[1] = part.items, math.max(joined.grid[1], part.grid[1])
    calls[row] = ("if (blockIdx.y == %d) [](%s(%s);\n"):format(row - 1, part.text, table.concat(arguments, ", "))
  end
  joined.text = ("%s) {\nstart_next_launch();\nwait_for_previous_launch();\n%s}\n"):format(
    table.concat(parameters, ", "), table.concat(calls))
  return joined
end

---Each thread takes a run of neighbours in memory order, in which `inner` is the last dimension.
---@param body Body
---@param shape integer[]
---@param inner integer
---@param width integer
---@return Lanes, integer items
function launch.runs(body, shape, inner, width)
  local sizes, lanes = graph.copy(shape), {}
  sizes[#shape] = table.remove(sizes, inner)
  local items = graph.product(shape) // width
  for lane = 1, width do
    local at = index.split(body.define, index.sum({ index.variable("item", items) }, { width }, lane - 1), sizes)
    table.insert(at, inner, (table.remove(at)))
    lanes[lane] = at
  end
  return lanes, items
end

return launch
