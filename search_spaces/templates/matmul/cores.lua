-- What the descriptions of the Hopper cores share: general.lua, scaling.lua and pingpong.lua.
local packing = require "templates.matmul.packing"

local cores = {}

local METHODS = packing.METHODS
cores.BARRIER_BYTES, cores.MOST_STAGES, cores.GROUP_ROWS = 16, 8, 2048
cores.SHORT_K = 2048 -- up to this, stores take much of the time
local SECTOR = 8

---@class HopperLaunch: Core
---@field row_bytes integer of a packed operand in one step
---@field arguments fun(prepared: Prepared, redo_flags: Buffer?): any[] the first ones
---@field counters Buffer? for the launch before it to clear

---Operands are in the core's order.
---@class HopperCore
---@field allows fun(p: Values, operands: Operand[], s: Values, region: Region): boolean
---@field ring fun(p: Values, operands: Operand[], device: Values): { shared_bytes: integer, [string]: integer }
---@field describe fun(p: Values, operands: Operand[], s: Values, region: Region, device: Values): HopperLaunch

---The columns that a tile shares with the next, so that it can store whole sectors of rows that start inside one. Tiles
---that are a sector wider than the usual do so where k is short.
---@param p Values
---@param s Values
---@return integer
function cores.overlap(p, s)
  local is_worth = s.n % SECTOR > 0 and s.n > 2 * SECTOR and s.k <= cores.SHORT_K and p.slices == 1 and not p.swapped
  return is_worth and p.tile_n == 128 + SECTOR and SECTOR or 0
end

---@param p Values
---@param operands Operand[]
---@param s Values
---@return integer count of the slices of all tiles
function cores.job_count(p, operands, s)
  local rows = (operands[1].rows - 1) // (p.tile_m * p.multicast) + 1
  local overlap = cores.overlap(p, s)
  local columns = -overlap
  for i = 2, #operands do columns = columns + operands[i].rows end
  return s.batch * rows * p.multicast * ((columns - 1) // (p.tile_n - overlap) + 1) * p.slices
end

---Of both operands in one step, where one that is split before the core, or converted in it, counts twice.
---@param p Values
---@param operands Operand[]
---@return integer a, integer b
function cores.tile_rows(p, operands)
  local method = METHODS[p.operands]
  local a = method.converts and 2 or packing.inner_in_place(method, operands, 1) and 1 or method.parts
  return packing.is_skewed(method, operands) and p.tile_m * packing.SKEWED_PITCH // 32 or a * p.tile_m,
         method.parts * p.tile_n
end

---The fewest persistent blocks that need no more waves. They stay in step, and so share their operands in L2.
---@param p Values
---@param operands Operand[]
---@param s Values
---@param device Values
---@return integer
function cores.even_grid(p, operands, s, device)
  local jobs = cores.job_count(p, operands, s) // p.multicast
  return ceil_div(jobs, ceil_div(jobs, math.max(1, device.sm_count // p.multicast))) * p.multicast
end

---@param prepared Prepared
---@param redo_flags Buffer?
---@return any[]
function cores.maps_and_scales(prepared, redo_flags)
  return { tensor_map(prepared.maps[1]), tensor_map(prepared.maps[2]), prepared.scales[1], prepared.scales[2],
           redo_flags or nullptr }
end

return cores
