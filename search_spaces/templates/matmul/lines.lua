-- The functors and macros of kernels/templates/matmul/lines.cuh, and the launch of merge_lines.cuh after it.
local statistics = require "templates.statistics"

local lines = {}

---A statistic or norm that follows a product (see reducing.lua).
---@class Lines
---@field terms Node what it is taken of: elementwise operators on the product
---@field is_down boolean the lines go down the result's columns, so the core must be swapped
---@field length integer
---@field part integer
---@field state string its type in kernels/templates/statistics.cuh
---@field state_terms integer
---@field divisor number
---@field form? string what a norm applies
---@field with_mean? boolean the result has the means, and then the variances
---@field keeps_terms? boolean and before those, the terms

local BLOCK, WARP, MOST_THREADS_PER_SM = 128, 32, 1024

---@param it Lines
---@return boolean
local function merges(it)
  return it.part < it.length or it.with_mean == true
end

---@param it Lines
---@param defines Values
---@return Values defines that have gained the macros of statistics.cuh
local function with_statistic(it, defines)
  for name, value in pairs(statistics.defines(it)) do defines[name] = value end
  defines.TERM, defines.LENGTH = "float", it.length
  return defines
end

---Adds what is needed besides the functors that store a norm's values.
---@param code Functors
---@param defines Values
---@param region Region
---@param store_width integer
function lines.add(code, defines, region, store_width)
  local it, s = region.match.lines, region.match.sizes
  defines.TERM_WIDTH, defines.PART, defines.FORM = it.is_down and 1 or 2 - s.n % 2, it.part, it.form
  defines.RAGGED, defines.MERGES = (it.is_down and s.m or s.n) % it.part > 0, merges(it)
  defines.KEEPS_TERMS = it.keeps_terms or false
  with_statistic(it, defines)
  code:load("terms", it.terms, { shape = { s.batch, s.m, s.n }, width = defines.TERM_WIDTH, given = { region.anchor } })
  if it.keeps_terms then
    code:store("store", { shape = { region.pattern.count }, width = store_width })
  elseif not (it.form or merges(it)) then
    code:epilogue("finish", { shape = { region.pattern.count } })
    code:store("store", { shape = { region.pattern.count } })
  end
end

---Room for the statistics of the lines' parts, and the launch that merges them and finishes the region.
---@param region Region
---@param device Values
---@return Buffer? partials, Step? merge neither if the core finishes each line
function lines.partials(region, device)
  local it, code, lanes = region.match.lines, region:functors(), 1
  if not merges(it) then return nil end
  local count, parts = it.terms.count // it.length, ceil_div(it.length, it.part)
  local partials = scratch("f32", parts, count, it.state_terms)
  while lanes < WARP and 2 * lanes < parts and 2 * lanes * count <= MOST_THREADS_PER_SM * device.sm_count do
    lanes = 2 * lanes
  end
  code:epilogue("finish", { shape = { region.pattern.count } })
  code:store("store", { shape = { region.pattern.count } })
  return partials, launch {
    code = code:source "templates/matmul/merge_lines.cuh", kernel = "merge_lines",
    grid = ceil_div(count * lanes, BLOCK), block = BLOCK, dependent = true,
    defines = with_statistic(it, { PARTS = parts, LANES = lanes, WITH_MEAN = it.with_mean or false,
                                   FIRST = it.keeps_terms and it.terms.count or 0 }),
    args = { partials, i64(count), table.unpack(region.arguments) },
  }
end

return lines
