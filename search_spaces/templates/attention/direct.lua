-- kernels/templates/attention/direct.cuh: a team of lanes for each query, on FMA units.
local Problem = require "templates.attention.problem"

local BLOCK, MOST_COLUMNS_IN_A_LANE = 128, 32
-- With more keys, tensor cores are well worth their copies and their empty rows.
local MOST_KEYS, MOST_NARROW_KEYS = 64, 16

local direct = {}

---@param s Values
---@return integer
local function vector_of(s)
  return (s.width | s.value_width) % 4 == 0 and 4 or 1
end

---@param s Values
---@param columns integer for each lane
---@return integer
local function lanes_for(s, columns)
  local lanes = 1
  while lanes < 32 and lanes * columns < math.max(s.width, s.value_width) do lanes = 2 * lanes end
  return lanes
end

---@param problem Problem
---@param lanes integer
---@param device Values
---@param redone? Buffer[] the counters and the flags, where only the rows that those name are wanted
---@return Step
local function step(problem, lanes, device, redone)
  local s, code = problem.sizes, problem:functors()
  local rows, vector = s.matrices * s.queries, vector_of(s)
  for _, name in ipairs { "q", "k", "v" } do
    code:load("load_" .. name, problem[name].all, { shape = problem[name].all.shape, width = vector })
  end
  problem:add_results(code, vector)
  return launch {
    code = code:source "templates/attention/direct.cuh", kernel = "attention_direct", block = BLOCK,
    grid = math.min(ceil_div(rows * lanes, BLOCK), device.sm_count * (redone and 4 or 1024)),
    dependent = device.arch >= 90, defines = problem:defines { LANES = lanes, VECTOR = vector, REDOES = redone ~= nil },
    args = problem:arguments(redone or { nullptr, nullptr }, { i64(rows), s.queries, s.keys }),
  }
end

---@param problem Problem
---@param counters Buffer
---@param flags Buffer
---@param device Values
---@return Step
function direct.redo(problem, counters, flags, device)
  return step(problem, lanes_for(problem.sizes, 8), device, { counters, flags })
end

---@type Serves
function direct.serves(s, narrow)
  return s.keys <= (narrow and (s.width | s.value_width) % 8 == 0 and MOST_NARROW_KEYS or MOST_KEYS)
end

direct.family = {
  params = { lanes = { 1, 2, 4, 8, 16, 32 } },
  constraints = {
    lanes_suit_the_width = function(lanes, shape)
      return lanes >= lanes_for(shape, MOST_COLUMNS_IN_A_LANE) and lanes <= lanes_for(shape, vector_of(shape))
    end,
  },
  default = function(s) return { lanes = lanes_for(s, s.keys <= MOST_NARROW_KEYS and 4 or 8) } end,
  plan = function(p, _, region, device) return step(Problem.of(region), p.lanes, device) end,
}

return direct
