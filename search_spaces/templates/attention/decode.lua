-- kernels/templates/attention/decode.cuh: a few queries, whose keys are split among warps and blocks.
local Problem = require "templates.attention.problem"
local splitting = require "templates.attention.splitting"

local ROWS, MOST_QUERIES, LARGEST_CLUSTER, MOST_SPLITS = 8, 16, 8, 64
-- Of the keys and values that a thread has loaded.
local MOST_WORDS = 64
local QUERY_BYTES = 4096 -- at most, in static shared memory

---@param problem Problem
---@return integer group of the matrices that share keys and values
---@return integer bands of all their queries
local function bands_of(problem)
  local s, group = problem.sizes, Problem.gcd(problem.k.group, problem.v.group)
  return group, s.matrices // group * ceil_div(group * s.queries, ROWS)
end

---@param warps integer
---@param unroll integer
---@param shape Values
---@return boolean
local function fits_registers(warps, unroll, shape)
  local words = unroll * (8 * ceil_div(shape.width, 32) + 16 * ceil_div(shape.value_width, 64))
  return warps <= 8 and (unroll == 1 or words <= MOST_WORDS) or words <= MOST_WORDS // 2
end

---@param p Values
---@param region Region
---@param device Values
---@return Step[]
local function plan(p, s, region, device)
  local problem = Problem.of(region)
  local defines = problem:defines { WARPS = p.warps, UNROLL = p.unroll, SPLITS = p.splits, IN_CLUSTER = p.in_cluster }
  local code, group, bands = problem:functors(), bands_of(problem)
  local matrices, pack = splitting.matrices(problem, { "k", "v" }, defines, device)
  code:load("load_q", problem.q.all, { shape = problem.q.all.shape, width = 2 })
  problem:add_results(code, 2)
  local source = code:source "templates/attention/decode.cuh"
  local shares, join = splitting.join(problem, p.in_cluster and 1 or p.splits, source, defines, device)
  return { { pack }, launch {
    code = source, kernel = "attention_decode", grid = bands * p.splits, block = 32 * p.warps,
    cluster = p.in_cluster and p.splits or nil, shared_bytes = p.shared_bytes, dependent = device.arch >= 90,
    defines = defines, args = problem:arguments(matrices, { group, s.queries, s.keys, shares or nullptr }),
  }, { join } }
end

---With as many splits as fill the GPU, up to `most`.
---@param s Values
---@param device Values
---@param region Region
---@param warps integer
---@param most integer
---@return Values
local function fitted(s, device, region, warps, most)
  local splits, unroll, _, bands = 1, 1, bands_of(Problem.of(region))
  local room = device.max_shared_bytes - QUERY_BYTES
  while warps > 1 and 8 * warps >= s.keys or 4 * ROWS * warps * (s.value_width + 2) > room do warps = warps // 2 end
  while splits < most and 2 * splits * bands <= device.sm_count and 32 * splits * warps <= s.keys do
    splits = 2 * splits
  end
  while unroll < 4 and fits_registers(warps, 2 * unroll, s) and 16 * unroll * warps * splits < s.keys do
    unroll = 2 * unroll
  end
  return { warps = warps, unroll = unroll, splits = splits,
           in_cluster = device.arch >= 90 and splits > 1 and splits <= LARGEST_CLUSTER }
end

return {
  ---@type Serves
  serves = function(s, narrow)
    return narrow ~= nil and (s.width | s.value_width) % 8 == 0 and s.queries <= MOST_QUERIES
  end,
  family = {
    params = { warps = { 1, 2, 4, 8, 16 }, unroll = { 1, 2, 4 }, splits = { 1, 2, 4, 8, 16, 32, MOST_SPLITS },
               in_cluster = { false, true } },
    -- A cluster saves a launch, but holds up the blocks of launches that start early.
    in_place = { "in_cluster" },
    derived = {
      shared_bytes = function(warps, splits, in_cluster, value_width)
        return 4 * ROWS * (warps + (in_cluster and splits or 0)) * (value_width + 2)
      end,
    },
    constraints = {
      fits_registers = fits_registers,
      fits_shared_memory = function(shared_bytes, device)
        return shared_bytes + QUERY_BYTES <= device.max_shared_bytes
      end,
      has_clusters = function(in_cluster, splits, device)
        return not in_cluster or device.arch >= 90 and splits > 1 and splits <= LARGEST_CLUSTER
      end,
      has_keys = function(warps, unroll, splits, keys) return 8 * warps * unroll * splits < math.max(keys, 16) end,
      splits_fill_idle_sms = function(splits, region, device)
        return splits == 1 or splits * select(2, bands_of(Problem.of(region))) <= 8 * device.sm_count
      end,
    },
    default = function(s, device, _, region)
      local warps = select(2, bands_of(Problem.of(region))) >= 2 * device.sm_count and 4 or 8
      return fitted(s, device, region, warps, device.arch >= 90 and s.keys <= 4096 and LARGEST_CLUSTER or MOST_SPLITS)
    end,
    hints = function(s, device, _, region)
      return { fitted(s, device, region, 16, LARGEST_CLUSTER), fitted(s, device, region, 8, MOST_SPLITS),
               fitted(s, device, region, 4, MOST_SPLITS), fitted(s, device, region, 8, LARGEST_CLUSTER) }
    end,
    plan = plan,
  },
}
