-- kernels/templates/attention/flash.cuh: 16-bit operands on mma.sync.
local Problem = require "templates.attention.problem"
local splitting = require "templates.attention.splitting"

-- A thread's scores and sums; more would spill.
local MOST_FLOATS = 192

---@param p Values
---@param s Values
---@param region Region
---@param device Values
---@return Step[]
local function plan(p, s, region, device)
  local problem = Problem.of(region)
  local defines = problem:defines { WARPS = p.warps, BANDS = p.bands, KEYS = p.step_keys, SPLITS = p.splits }
  local code, matrices, pack = problem:functors(), splitting.matrices(problem, { "q", "k", "v" }, defines, device)
  problem:add_results(code, 2)
  local source = code:source "templates/attention/flash.cuh"
  local shares, join = splitting.join(problem, p.splits, source, defines, device)
  return { { pack }, launch {
    code = source, kernel = "attention", grid = { p.blocks, p.splits }, block = 32 * p.warps,
    shared_bytes = p.shared_bytes, dependent = device.arch >= 90, defines = defines,
    args = problem:arguments(matrices, { s.queries, s.keys, shares or nullptr }),
  }, { join } }
end

---With as many splits as fill the GPU.
---@param s table<string, integer>
---@param device table
---@param warps integer at most
---@param bands integer at most
---@param step_keys integer at most
---@return table
local function fitted(s, device, warps, bands, step_keys)
  local function blocks() return s.matrices * ceil_div(s.queries, 16 * warps * bands) end
  if blocks() < 2 * device.sm_count or s.value_width > 128 or s.queries <= 16 * warps then bands = 1 end
  while warps > 2 and s.queries <= 8 * warps do warps = warps // 2 end
  local row_bytes, splits = 2 * (s.width + s.value_width + 16), 1
  while step_keys > 16 and (2 * step_keys + 8 * warps * bands) * row_bytes > device.max_shared_bytes do
    step_keys = step_keys // 2
  end
  while splits < 32 and 2 * splits * blocks() <= device.sm_count and 2 * splits * step_keys <= s.keys do
    splits = 2 * splits
  end
  return { warps = warps, bands = bands, step_keys = step_keys, splits = splits }
end

local family = {
  params = { warps = { 1, 2, 4, 8 }, bands = { 1, 2 }, step_keys = { 16, 32, 64, 128 },
             splits = { 1, 2, 4, 8, 16, 32 } },
  derived = {
    blocks = function(warps, bands, matrices, queries) return matrices * ceil_div(queries, 16 * warps * bands) end,
    shared_bytes = function(warps, bands, step_keys, width, value_width)
      return 2 * (16 * warps * bands * (width + 8) + 2 * step_keys * (width + value_width + 16))
    end,
  },
  constraints = {
    fits_registers = function(bands, step_keys, value_width)
      return bands * (step_keys + value_width) // 2 <= MOST_FLOATS
    end,
    fits_shared_memory = function(shared_bytes, device) return shared_bytes <= device.max_shared_bytes end,
    has_queries = function(warps, bands, queries) return warps <= 4 and bands == 1 or queries > 8 * warps * bands end,
    splits_fill_idle_sms = function(splits, blocks, step_keys, keys, device)
      return splits == 1 or splits * blocks <= 4 * device.sm_count and splits * step_keys <= keys
    end,
  },
  default = function(s, device) return fitted(s, device, 4, 2, s.value_width > 64 and 32 or 64) end,
  hints = function(s, device)
    return { fitted(s, device, 4, 1, 64), fitted(s, device, 8, 1, 64), fitted(s, device, 4, 2, 64) }
  end,
  plan = plan,
}

---On sm_90 it is tried only where the tiles of `hopper` would be half empty, or too few.
---@type Serves
local function serves(s, narrow, _, device)
  return narrow ~= nil and (s.width | s.value_width) % 16 == 0 and s.queries > 8 and
    (device.arch ~= 90 or s.queries <= 64 or 2 * s.matrices * ceil_div(s.queries, 128) <= device.sm_count)
end

return { serves = serves, family = family }
