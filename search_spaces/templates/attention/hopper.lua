-- kernels/templates/attention/hopper.cuh: TMA and wgmma. Operands that are not 16-bit are scaled into fp16 first, and
-- a launch of `direct` then redoes the rows that this did not suit.
local Problem = require "templates.attention.problem"
local direct = require "templates.attention.direct"
local form = require "templates.attention.form"
local prepare = require "templates.attention.prepare"

local GROUPS, STEP_KEYS = { 2, 3 }, { 128, 112, 96, 80, 64, 32 }
-- By warpgroups, a thread's registers for operands and sums. More would spill.
local MOST_REGISTERS = { [2] = 196, [3] = 128 }
-- A warpgroup's nanoseconds on an H200. A key costs the greater of its columns' products, and of its softmax with the
-- share of those products that does not overlap it. The last two go by warpgroups, and the softmax by parts.
local STEP_NS, JOB_NS, COLUMN_NS = 30, 600, 0.021
local SOFTMAX_NS, EXPOSED = { [2] = { 3.3, 4.0 }, [3] = { 2.85, 4.0 } }, { [2] = 0.47, [3] = 0.37 }
-- With so few columns in all products, taking turns only delays the softmax.
local MOST_COLUMNS_WITHOUT_TURNS = 64
local BARRIER_BYTES, WIDEST_SPLIT = 512, 128

---@class Layout
---@field parts integer
---@field pitch integer
---@field value_pitch integer

---@param s Values
---@param region Region
---@param precision string
---@return Layout
local function layout_of(s, region, precision)
  return { parts = not region.match.narrow and precision == "fp32" and 2 or 1, pitch = ceil_div(s.width, 32) * 32,
           value_pitch = s.value_width > 128 and ceil_div(s.value_width, 64) * 64 or ceil_div(s.value_width, 32) * 32 }
end

---@param p Values
---@param layout Layout
---@param query_stages integer
---@return integer
local function shared_bytes(p, layout, query_stages)
  return 2 * layout.parts * (query_stages * 64 * p.groups * layout.pitch +
    p.stages * p.step_keys * (layout.pitch + layout.value_pitch)) + BARRIER_BYTES
end

---@param p Values
---@param s Values
---@param region Region
---@param precision string
---@param device Values
---@return boolean
local function fits(p, s, region, precision, device)
  local layout, kind = layout_of(s, region, precision), Problem.of(region).kind
  local registers = layout.parts * (layout.value_pitch // 2 + p.step_keys // 4) + p.step_keys // 2 +
    (p.holds_queries and layout.parts * ceil_div(s.width, 16) * 4 or 0)
  local others = (region.match.narrow and 0 or 8) +
    (kind >= form.ADDED and p.step_keys // (s.keys % 2 == 0 and 4 or 2) or kind == form.SELECTING and 4 or 0)
  return registers + others <= MOST_REGISTERS[p.groups] and shared_bytes(p, layout, 1) <= device.max_shared_bytes
end

---A mask that differs from query to query may hide whole tiles. One that is added must be shared, or a survey would
---double the largest read.
---@param problem Problem
---@return boolean
local function surveys(problem)
  return problem.mask ~= nil and not problem.masks_keys and (problem.kind == form.SELECTING or problem.mask.group > 1)
end

---@param layout Layout
---@return integer of all products of one key
local function columns_of(layout)
  return (2 * layout.parts - 1) * (layout.pitch + layout.value_pitch)
end

---A mask that is surveyed is taken to be causal.
---@param p Values
---@param s Values
---@param layout Layout
---@param problem Problem
---@param device Values
---@return number nanoseconds
local function estimate(p, s, layout, problem, device)
  local products, softmax = columns_of(layout) * COLUMN_NS, SOFTMAX_NS[p.groups][layout.parts]
  local step = p.step_keys * math.max(products, softmax + EXPOSED[p.groups] * products) + STEP_NS
  local tiles, steps = ceil_div(s.queries, 64 * p.groups), ceil_div(s.keys, p.step_keys)
  if not (problem.is_causal or surveys(problem)) then
    return ceil_div(s.matrices * tiles, device.sm_count) * p.groups * (steps * step + JOB_NS)
  end
  local total, longest = 0, 0
  for tile = 1, tiles do
    longest = math.min(steps, ceil_div(64 * p.groups * tile, p.step_keys)) * step + JOB_NS
    total = total + longest
  end
  return p.groups * math.max(longest, total * s.matrices / device.sm_count)
end

---The tiles that fit, the best first.
---@param s Values
---@param device Values
---@param precision string
---@param region Region
---@return Values[]
local function ranked(s, device, precision, region)
  local list, times, layout = {}, {}, layout_of(s, region, precision)
  for _, groups in ipairs(GROUPS) do
    for _, step_keys in ipairs(STEP_KEYS) do
      local p = { groups = groups, step_keys = step_keys, stages = 2, holds_queries = true,
                  takes_turns = groups > 2 or columns_of(layout) > MOST_COLUMNS_WITHOUT_TURNS }
      p.holds_queries = fits(p, s, region, precision, device)
      if fits(p, s, region, precision, device) then
        for stages = 3, 4 do
          p.stages = stages
          if shared_bytes(p, layout, 2) > device.max_shared_bytes then p.stages = stages - 1 break end
        end
        list[#list + 1], times[p] = p, estimate(p, s, layout, Problem.of(region), device) + #list * 1e-3
      end
    end
  end
  table.sort(list, function(a, b) return times[a] < times[b] end)
  return list
end

---@param p Values
---@param name string
---@return Values
local function flipped(p, name)
  local other = {}
  for field, value in pairs(p) do other[field] = value end
  other[name] = not p[name]
  return other
end

---The arguments of MAPPED.
---@param stack Stack
---@param placed Placed
---@param pitch integer
---@param rows integer of a tile
---@param largest Buffer?
---@return any[]
local function mapped(stack, placed, pitch, rows, largest)
  local strides, columns = placed.strides, pitch % 64 == 0 and 64 or 32
  return { tensor_map {
    buffer = placed.address, box = { columns, rows, 1, 1 }, swizzle = 2 * columns,
    dims = { placed.columns, stack.rows, placed.heads, stack.count // placed.heads },
    strides = { 2 * strides[3], 2 * strides[2], 2 * strides[1] },
  }, largest or nullptr }
end

---How many matrices have their keys and values in L2 together. Jobs that are all as long need only one.
---@param problem Problem
---@param layout Layout
---@param device Values
---@return integer
local function section_of(problem, layout, device)
  local s, bytes = problem.sizes, 2 * layout.parts * (layout.pitch + layout.value_pitch)
  if not (problem.is_causal or surveys(problem)) then return 1 end
  local fitting = math.max(1, device.l2_bytes // 3 // (s.keys * bytes)) * problem.k.group
  return ceil_div(s.matrices, ceil_div(s.matrices, fitting))
end

---@param p Values
---@param s Values
---@param region Region
---@param device Values
---@return Step[]
local function plan(p, s, region, device)
  local problem, layout, queries = Problem.of(region), layout_of(s, region, region.match.precision), 64 * p.groups
  local is_scaled, is_surveyed, section = not region.match.narrow, surveys(problem), section_of(problem, layout, device)
  local jobs = s.matrices * ceil_div(s.queries, queries)
  local counts_jobs = jobs > device.sm_count and (is_surveyed or problem.is_causal and section < s.matrices)
  local counters = (counts_jobs or is_scaled) and scratch("u32", 2) or nil
  local flags = is_scaled and scratch("u8", s.matrices, ceil_div(s.queries, 16)) or nil
  local prepared = prepare(problem, {
    stacks = { "q", "k", "v" }, keys = p.step_keys, pitch = layout.pitch, value_pitch = layout.value_pitch,
    parts = is_scaled and layout.parts or nil, queries = is_surveyed and queries or nil, counters = counters,
  }, device)
  local code, masks_keys = problem:functors(), problem.masks_keys and problem.kind == form.SELECTING
  local store_width = region.output.bytes < 4 * region.output.count and s.value_width % 16 == 0 and 4 or 2
  local query_stages = shared_bytes(p, layout, 2) <= device.max_shared_bytes and 2 or 1
  local bytes = shared_bytes(p, layout, query_stages)
  if masks_keys then code:load("load_key_mask", problem.mask.all, { shape = problem.mask.all.shape }) end
  if problem.kind >= form.ADDED then code:widen_indices() end
  problem:add_results(code, s.value_width % 8 > 0 and 1 or store_width)
  return { { prepared.step }, launch {
    code = code:source "templates/attention/hopper.cuh", kernel = "attention_hopper",
    grid = math.min(jobs, device.sm_count), block = 128 * (p.groups + 1), shared_bytes = bytes, dependent = true,
    defines = problem:defines {
      GROUPS = p.groups, KEYS = p.step_keys, STAGES = p.stages, QUERY_STAGES = query_stages, PITCH = layout.pitch,
      VALUE_PITCH = layout.value_pitch, HOLDS_QUERIES = p.holds_queries, TAKES_TURNS = p.takes_turns,
      COUNTS_JOBS = counts_jobs, SCALED = is_scaled, PARTS = layout.parts, SURVEYS = is_surveyed,
      MEASURES_K = prepared.largest.k ~= nil, MASKS_KEYS = masks_keys, GAIN = problem.gain or 1.0,
      STORE_WIDTH = store_width, SHARED_BYTES = bytes, QUERY_COUNT = s.queries, KEY_COUNT = s.keys, SECTION = section,
      Q_GROUP = problem.q.group, K_GROUP = problem.k.group, V_GROUP = problem.v.group, Q_HEADS = prepared.q.heads,
      K_HEADS = prepared.k.heads, V_HEADS = prepared.v.heads, MASK_GROUP = problem.mask and problem.mask.group or 1,
    },
    args = problem:arguments(
      mapped(problem.q, prepared.q, layout.pitch, queries, prepared.largest.q),
      mapped(problem.k, prepared.k, layout.pitch, p.step_keys, prepared.largest.k),
      mapped(problem.v, prepared.v, layout.value_pitch, p.step_keys, prepared.largest.v),
      { prepared.classes or nullptr, prepared.bits or nullptr, counters or nullptr, flags or nullptr, s.matrices }),
  }, { flags and counters and direct.redo(problem, counters, flags, device) or nil } }
end

return {
  ---@type Serves
  serves = function(s, narrow, precision, device, has_gain)
    -- A block walks through all keys. Where that leaves the GPU nearly idle for long, two products are faster.
    local idles = s.keys > 2048 and 8 * s.matrices * ceil_div(s.queries, 128) < device.sm_count
    return device.arch == 90 and s.queries > 16 and s.keys > 16 and
      (narrow ~= nil or has_gain and not idles and
        (precision ~= "fp32" or math.max(s.width, s.value_width) <= WIDEST_SPLIT))
  end,
  family = {
    params = { groups = GROUPS, step_keys = STEP_KEYS, stages = { 2, 3, 4 }, holds_queries = { true, false },
               takes_turns = { true, false } },
    constraints = {
      fits = function(groups, step_keys, stages, holds_queries, shape, region, precision, device)
        return fits({ groups = groups, step_keys = step_keys, stages = stages, holds_queries = holds_queries }, shape,
                    region, precision, device)
      end,
    },
    default = function(...) return ranked(...)[1] or {} end,
    hints = function(...)
      local list = ranked(...)
      local hints = { table.unpack(list, 2, math.min(#list, 4)) }
      hints[#hints + 1] = list[1] and flipped(list[1], "takes_turns")
      hints[#hints + 1] = list[1] and flipped(list[1], "holds_queries")
      return hints
    end,
    plan = plan,
  },
}
