-- What the families on mma.sync share: operands that are read by address, and keys that are split among blocks.
local prepare = require "templates.attention.prepare"

local JOIN_BLOCK, PACKED_ROWS = 128, 64

local splitting = {}

---@param problem Problem
---@param names string[] of its stacks
---@param defines table gains the distances between their rows
---@param device Values
---@return any[] arguments of MATRICES for each
---@return Step? packs those that cannot be read where they lie
function splitting.matrices(problem, names, defines, device)
  local s, args = problem.sizes, {}
  local prepared = prepare(problem, { stacks = names, keys = PACKED_ROWS, pitch = s.width,
                                      value_pitch = s.value_width }, device)
  for _, name in ipairs(names) do
    local placed = prepared[name]
    local own = { placed.address, problem[name].group, placed.heads, i64(placed.strides[1]), i64(placed.strides[2]) }
    table.move(own, 1, #own, #args + 1, args)
    defines[name:upper() .. "_ROW"] = placed.strides[3] .. "ll"
  end
  return args, prepared.step
end

---@param problem Problem
---@param splits integer
---@param source string which includes join.cuh
---@param defines table
---@param device Values
---@return Buffer? shares, Step? joins them
function splitting.join(problem, splits, source, defines, device)
  if splits == 1 then return nil end
  local s = problem.sizes
  local rows = s.matrices * s.queries
  local shares = scratch("f32", rows, splits, s.value_width + 2)
  return shares, launch {
    code = source, kernel = "attention_join", grid = ceil_div(rows * s.value_width // 2, JOIN_BLOCK),
    block = JOIN_BLOCK, dependent = device.arch >= 90, defines = defines,
    args = problem:arguments { shares, i64(rows), s.queries },
  }
end

return splitting
