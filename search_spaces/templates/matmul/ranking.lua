-- Orders a family's configurations by a rough estimate of their times. The first are its default and its hints, and
-- those far behind are not searched.
local ranking = {}

-- What an H100 sustains. Only their ratios matter.
ranking.HOPPER = { cycles_per_us = 1600, memory_bytes_per_us = 3e6, launch_us = 1.5 }

local STARTS = 6
local MOST_SLOWDOWN = 2

---Of one wgmma with that many columns; a narrow one waits for shared memory.
---@param columns integer
---@return number
function ranking.wgmma_cycles(columns)
  return math.max(columns / 2, 20 + columns / 4)
end

---What each SM gets of L2's bandwidth.
---@param blocks integer
---@param device Values
---@return number
function ranking.l2_bytes_per_cycle(blocks, device)
  return math.min(64, 36 * math.max(1, device.sm_count / blocks))
end

---The time of two things that mostly overlap.
---@param a number
---@param b number
---@return number
function ranking.overlapped(a, b)
  return math.max(a, b) + 0.1 * math.min(a, b)
end

---@param values table<string, any>
---@param more table<string, any>
---@return table<string, any> a new table with the fields of both
function ranking.with(values, more)
  local all = {}
  for _, fields in ipairs { values, more } do
    for name, value in pairs(fields) do all[name] = value end
  end
  return all
end

---@alias Starts fun(s: Values, device: Values, precision: string, region: Region): Values[]

---A configuration's time in microseconds, or nil if it cannot run.
---@alias Estimate fun(p: Values): number?

---The values to try for each parameter, unless the family cannot run the region. They may depend on earlier ones.
---@alias RankedValues table<string, any[]|fun(p: Values): any[]>
---@alias RankingCandidates fun(region: Region, device: Values, precision: string): RankedValues?, Estimate?

---@class Ranking
---@field private names string[]
---@field private candidates RankingCandidates
---@field private known table<Region, table>
local Ranking = {}
Ranking.__index = Ranking

---@param names string[] of the parameters, in the order in which `has` takes them
---@param candidates RankingCandidates
---@return Ranking
function ranking.new(names, candidates)
  return setmetatable({ names = names, candidates = candidates, known = setmetatable({}, { __mode = "k" }) }, Ranking)
end

---@param names string[]
---@param params RankedValues?
---@param estimate Estimate?
---@return { time: number, config: Values }[] those near the best, in order
local function near_best(names, params, estimate)
  local entries, p, least = {}, {}, math.huge
  local function bind(depth)
    local values = params and params[names[depth]] or {}
    for _, value in ipairs(type(values) == "function" and values(p) or values) do
      p[names[depth]] = value
      local time = depth == #names and estimate and estimate(p)
      if time and time <= MOST_SLOWDOWN * least then
        local entry = { time = time, place = #entries + 1, config = {} }
        for _, name in ipairs(names) do entry.config[name] = p[name] end
        entries[entry.place], least = entry, math.min(least, time)
      elseif depth < #names then
        bind(depth + 1)
      end
    end
  end
  bind(1)
  table.sort(entries, function(a, b) return a.time < b.time or a.time == b.time and a.place < b.place end)
  while entries[1] and entries[#entries].time > MOST_SLOWDOWN * least do table.remove(entries) end
  return entries
end

---@param self Ranking
---@param region Region
---@param device Values
---@param precision string
---@return { entries: table[], tree: table } the tree has a level for each parameter
local function ranked(self, region, device, precision)
  if not self.known[region] then
    local known = { entries = near_best(self.names, self.candidates(region, device, precision)), tree = {} }
    for _, entry in ipairs(known.entries) do
      local branch = known.tree
      for _, name in ipairs(self.names) do
        branch[entry.config[name]] = branch[entry.config[name]] or {}
        branch = branch[entry.config[name]]
      end
    end
    self.known[region] = known
  end
  return self.known[region]
end

---The best few, and then the best with each kind of `operands` and `core`, of which the estimate knows least.
---@param region Region
---@param device Values
---@param precision string
---@param count? integer of the first
---@return Values[]
function Ranking:best(region, device, precision, count)
  local best, seen = {}, {}
  for i, entry in ipairs(ranked(self, region, device, precision).entries) do
    local operands, core = entry.config.operands, entry.config.core or entry.config.operands
    if i <= (count or STARTS) or not (seen[operands] and seen[core]) then best[#best + 1] = entry.config end
    seen[operands], seen[core] = true, true
  end
  return best
end

---The time of the best configuration; infinite if there is none.
---@param region Region
---@param device Values
---@param precision string
---@return number
function Ranking:least(region, device, precision)
  local best = ranked(self, region, device, precision).entries[1]
  return best and best.time or math.huge
end

---Whether a configuration that is searched starts with these values.
---@param region Region
---@param device Values
---@param precision string
---@param ... any
---@return boolean
function Ranking:has(region, device, precision, ...)
  local branch = ranked(self, region, device, precision).tree
  for _, value in ipairs { ... } do branch = branch and branch[value] end
  return branch ~= nil
end

return ranking
