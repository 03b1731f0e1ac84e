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

---@param params table<string, any>
---@return string[]
local function names_of(params)
  local names = {}
  for name in pairs(params) do names[#names + 1] = name end
  table.sort(names)
  return names
end

---Calls `visit` with every configuration, in one table that it must not keep.
---@param params table<string, any[]>
---@param narrowed table<string, any[]> in place of those parameters' values
---@param visit fun(p: Values)
function ranking.each(params, narrowed, visit)
  local names, p = names_of(params), {}
  local function bind(depth)
    if not names[depth] then return visit(p) end
    for _, value in ipairs(narrowed[names[depth]] or params[names[depth]]) do
      p[names[depth]] = value
      bind(depth + 1)
    end
  end
  bind(1)
end

---@alias Starts fun(s: Values, device: Values, precision: string, region: Region): Values[]
---@alias Survey fun(region: Region, device: Values, precision: string, offer: fun(p: Values, microseconds: number))

---@class Ranking
---@field private survey Survey
---@field private known table<Region, table<string, table>>
local Ranking = {}
Ranking.__index = Ranking

---@param survey Survey offers each configuration that can run
---@return Ranking
function ranking.new(survey)
  return setmetatable({ survey = survey, known = setmetatable({}, { __mode = "k" }) }, Ranking)
end

---@param names string[]
---@param p Values
---@return string
local function key_of(names, p)
  local values = {}
  for i, name in ipairs(names) do values[i] = tostring(p[name]) end
  return table.concat(values, " ")
end

---@param self Ranking
---@param region Region
---@param device Values
---@param precision string
---@return table entries best first; also by key
local function entries_of(self, region, device, precision)
  local known, context = self.known[region] or {}, precision .. device.arch .. " " .. device.sm_count
  if not known[context] then
    local entries = {}
    self.survey(region, device, precision, function(p, time)
      entries.names = entries.names or names_of(p)
      local entry = { time = time, place = #entries + 1, config = ranking.with(p, {}) }
      entries[entry.place], entries[key_of(entries.names, p)] = entry, entry
    end)
    table.sort(entries, function(a, b) return a.time < b.time or a.time == b.time and a.place < b.place end)
    self.known[region], known[context] = known, entries
  end
  return known[context]
end

---The best few, and then the best with each kind of `operands`, of which the estimate knows least.
---@param region Region
---@param device Values
---@param precision string
---@return Values[]
function Ranking:best(region, device, precision)
  local best, seen = {}, {}
  for i, entry in ipairs(entries_of(self, region, device, precision)) do
    if i <= STARTS or not seen[entry.config.operands] then best[#best + 1] = entry.config end
    seen[entry.config.operands] = true
  end
  return best
end

---@param region Region
---@param device Values
---@param precision string
---@param p Values
---@return boolean
function Ranking:is_near_best(region, device, precision, p)
  local entries = entries_of(self, region, device, precision)
  local entry = entries[1] and entries[key_of(entries.names, p)]
  return entry ~= nil and entry.time <= MOST_SLOWDOWN * entries[1].time
end

return ranking
