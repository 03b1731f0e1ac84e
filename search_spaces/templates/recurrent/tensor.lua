-- kernels/templates/recurrent/tensor.cuh: layers on tensor cores, and whole stacks of them at once.
local clusters = require "templates.recurrent.clusters"
local layers = require "templates.recurrent.layers"

local tensor = {}

local SHARE, COLUMNS = 32, 8
local MOST_PARTS, MOST_STACKED_PARTS = 12, 9 -- for which the weights fit registers, and the input's shared memory

---@param s Values
---@param is_stack boolean
---@param precision string
---@param device Values
---@return boolean
local function can_run(s, is_stack, precision, device)
  return device.arch == 90 and precision ~= "fp32" and s.units > SHARE and
    s.units <= SHARE * (is_stack and MOST_STACKED_PARTS or MOST_PARTS)
end

---@param sequences integer
---@param s Values
---@return integer
local function cluster_count(sequences, s)
  return s.layers * ceil_div(s.batch, sequences)
end

---@param sequences integer
---@param s Values
---@param device Values
---@return number cycles of a step
local function estimate(sequences, s, device)
  local parts = ceil_div(s.units, SHARE)
  return clusters.waves(cluster_count(sequences, s) * parts, parts, device) * (900 + s.units * (0.9 + 0.7 * sequences))
end

---@param s Values
---@param device Values
---@return integer
local function best_sequences(s, device)
  local best = 1
  for sequences = 2, math.min(COLUMNS, s.batch) do
    best = estimate(sequences, s, device) < estimate(best, s, device) and sequences or best
  end
  return best
end

---@param s Values
---@param is_stack boolean
---@param precision string
---@param device Values
---@return number cycles of a step in the best configuration; infinite if there is none
function tensor.least(s, is_stack, precision, device)
  return can_run(s, is_stack, precision, device) and estimate(best_sequences(s, device), s, device) or math.huge
end

---@param p Values
---@param s Values
---@param region Region
---@return Step[]
local function plan(p, s, region)
  local units = round_up(s.units, SHARE)
  local code, defines = layers.source(region, 4, units, "templates/recurrent/tensor.cuh")
  local is_stack, parts, count = region.match.is_stack, units // SHARE, cluster_count(p.sequences, s)
  local chunk = parts < MOST_STACKED_PARTS and 6 or 4
  local relay, counters, chunks = nullptr, nullptr, count * ceil_div(s.steps, chunk)
  if is_stack then relay, counters = scratch("f32", chunks, chunk * COLUMNS * units), scratch("u32", 1 + chunks) end
  defines.STACK, defines.SEQUENCES, defines.REAL_UNITS, defines.CHUNK = is_stack, p.sequences, s.units, chunk
  defines.SHARED_BYTES = 4 * ((is_stack and (4 * SHARE + chunk * COLUMNS) * units + chunk * 1024 or 0) +
    2 * (COLUMNS + 2) * units + 8 * SHARE + 12)
  local steps = launch {
    code = code, kernel = "recurrent_tensor", grid = count * parts, block = is_stack and 384 or 256, cluster = parts,
    shared_bytes = defines.SHARED_BYTES, dependent = not is_stack, defines = defines,
    args = { s.steps, s.batch, relay, counters, table.unpack(region.arguments) },
  }
  return is_stack and { fill { buffer = counters, value = 0 }, steps } or { steps }
end

tensor.family = {
  params = { sequences = { 1, 2, 3, 4, 5, 6, 7, 8 } },
  constraints = {
    can_run = function(shape, region, precision, device)
      return can_run(shape, region.match.is_stack, precision, device)
    end,
    has_sequences = function(sequences, batch) return sequences <= batch end,
    can_win = function(sequences, shape, region, device)
      return region.match.is_stack or estimate(sequences, shape, device) <= clusters.least(shape, device)
    end,
  },
  default = function(s, device) return { sequences = best_sequences(s, device) } end,
  plan = plan,
}

return tensor
