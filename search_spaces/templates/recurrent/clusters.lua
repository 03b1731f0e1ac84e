-- kernels/templates/recurrent/clusters.cuh: independent layers on FMA units, on any GPU.
local layers = require "templates.recurrent.layers"

local clusters = {}

local REGISTERS_PER_SM, MOST_REGISTERS, OTHER_REGISTERS = 1 << 16, 255, 48
local STATIC_BYTES = 40 << 10
-- A larger cluster takes one of the GPU's groups of multiprocessors, so it is only for layers that need its registers.
local PORTABLE_PARTS, GROUP_SMS, MOST_PORTABLE_UNITS = 8, 16, 256

local PARAMS = { parts = { 1, 2, 4, 8, 16 }, lanes = { 1, 2, 4, 8, 16, 32 }, sequences = { 1, 2, 4, 8 },
                 resident = { true, false } }

---@param blocks integer
---@param parts integer
---@param device table
---@return integer
function clusters.waves(blocks, parts, device)
  local taken = parts > PORTABLE_PARTS and GROUP_SMS or parts
  return ceil_div(blocks // parts, math.max(1, device.sm_count * 7 // 8 // taken))
end

---All that follows from a configuration.
---@param p table<string, any>
---@param s table<string, integer>
---@param device table
---@return { width: integer, block: integer, blocks: integer, is_allowed: boolean, cycles: number }
local function layout(p, s, device)
  local width, share = p.resident and 4 or math.min(s.units & -s.units, 4), ceil_div(s.units, p.parts)
  local block, blocks = round_up(share * p.lanes, 32), s.layers * ceil_div(s.batch, p.sequences) * p.parts
  local columns = round_up(s.units, p.lanes * width) // p.lanes
  local registers = OTHER_REGISTERS + s.gates * (p.sequences + (p.resident and columns or 2 * width))
  -- For a step: products, reads of the states and shuffles share a multiprocessor, and then the cell takes its time.
  local work = math.max(1, block / 128) * p.sequences * (columns * (s.gates + 1) + 4 * s.gates * math.log(p.lanes, 2))
  local waves = clusters.waves(blocks, p.parts, device)
  local loads = p.resident and 0 or block * columns * s.gates / 8
  return {
    width = width, block = block, blocks = blocks,
    is_allowed = block <= 1024 and registers <= math.min(MOST_REGISTERS, REGISTERS_PER_SM // round_up(block, 128)) and
      8 * p.sequences * columns * p.lanes <= STATIC_BYTES and (p.parts == 1 or device.arch >= 90) and
      (p.parts - 1) * share < s.units and p.sequences <= p.lanes and p.sequences < 2 * s.batch and
      p.lanes * width < 2 * round_up(s.units, width) and (p.parts <= PORTABLE_PARTS or s.units > MOST_PORTABLE_UNITS),
    cycles = waves * (work + loads + (p.parts > 1 and 800 or 400)),
  }
end

---@param s table<string, integer>
---@param device table
---@return table[] the allowed configurations, those that should be fastest first
local function ranked(s, device)
  local found, cycles = {}, {}
  for _, parts in ipairs(PARAMS.parts) do
    for _, lanes in ipairs(PARAMS.lanes) do
      for i = 0, 2 * #PARAMS.sequences - 1 do
        local p = { parts = parts, lanes = lanes, sequences = PARAMS.sequences[i // 2 + 1], resident = i % 2 == 0 }
        local it = layout(p, s, device)
        -- The second term settles ties.
        found[#found + 1], cycles[p] = it.is_allowed and p or nil, it.cycles + #found / 1000
      end
    end
  end
  table.sort(found, function(a, b) return cycles[a] < cycles[b] end)
  return found
end

---@param s table<string, integer>
---@param device table
---@return number cycles of a step in the best configuration; infinite if there is none
function clusters.least(s, device)
  local best = ranked(s, device)[1]
  return best and layout(best, s, device).cycles or math.huge
end

clusters.family = {
  params = PARAMS,
  constraints = {
    are_independent = function(region) return not region.match.is_stack end,
    fits = function(parts, lanes, sequences, resident, shape, device)
      local p = { parts = parts, lanes = lanes, sequences = sequences, resident = resident }
      return layout(p, shape, device).is_allowed
    end,
  },
  default = function(s, device) return ranked(s, device)[1] or {} end,
  hints = function(s, device) return { table.unpack(ranked(s, device), 2, math.min(4, #ranked(s, device))) } end,
  plan = function(p, s, region, device)
    local it = layout(p, s, device)
    local padded = round_up(s.units, it.width)
    local code, defines = layers.source(region, it.width, padded, "templates/recurrent/clusters.cuh")
    defines.PARTS, defines.BLOCK, defines.LANES, defines.WIDTH = p.parts, it.block, p.lanes, it.width
    defines.SEQUENCES, defines.RESIDENT, defines.UNITS = p.sequences, p.resident, s.units
    return launch {
      code = code,
      kernel = "recurrent",
      grid = it.blocks,
      block = it.block,
      cluster = p.parts > 1 and p.parts or nil,
      dependent = device.arch >= 90,
      defines = defines,
      args = { s.steps, s.batch, table.unpack(region.arguments) },
    }
  end,
}

return clusters
