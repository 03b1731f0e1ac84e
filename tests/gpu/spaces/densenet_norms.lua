-- Each stage of DenseNet as a task, on batch norms and weights far from their initial values. The shapes choose the
-- stage by `part`, and a family runs only at its own stage's shapes.

local joints = require "densenet201.joints"
local layers = require "densenet201.layers"
local parts = require "densenet201.parts"

local LAYERS, STEM, TRANSITION, HEAD = 1, 2, 3, 4
local STAGES = { layers.fields, joints.stem.fields, joints.transition.fields, joints.head.fields }

local families = {}
for part, fields in ipairs(STAGES) do
  for name, family in pairs(fields.families or { [fields.name] = fields }) do
    local constraints = parts.merge({}, family.constraints or {})
    constraints.own_stage = function(shape, precision)
      return shape.part == part and (shape.half == 0 or precision == "fp16")
    end
    families[name] = {
      params = family.params, derived = family.derived, constraints = constraints, default = family.default,
      hints = family.hints, plan = family.plan,
    }
  end
end

---@param low number
---@param high number
---@param random fun(): number
---@return number
local function between(low, high, random) return low + (high - low) * random() end

-- Every fourth given channel gets these ranges of its values and of its batch norm's; the others stay ordinary.
local ORDINARY = {
  x = { -2, 2 }, weight = { 0.5, 1.5 }, bias = { -0.3, 0.3 }, running_mean = { -0.3, 0.3 }, running_var = { 0.5, 1.5 },
}
local CHANNELS = {
  mean_of_10 = { x = { 9.7, 10.3 }, running_mean = { 9.9, 10.1 }, running_var = { 0.02, 0.04 } },
  mean_of_1000 = { x = { 998, 1002 }, running_mean = { 999.7, 1000.3 } },
  -- The scale times the mean is beyond fp16.
  constant = { x = { 1000, 1000 }, running_mean = { 1000, 1000 }, running_var = { 0, 0 } },
  -- Scales below and above fp16's normal numbers.
  wide = { x = { -6e4, 6e4 }, running_var = { 1e12, 2e12 }, weight = { 5, 15 } },
  narrow = { x = { -1e-4, 1e-4 }, running_mean = { 0, 0 }, running_var = { 0, 0 }, weight = { 300, 500 } },
  negative_scale = { weight = { -1.5, -0.5 } },
  no_scale = { weight = { 0, 0 } },
}

---@param s table
---@param ranges table<string, number[]>
---@return table<string, table>
local function with_channels(s, ranges)
  local function draw(field, channel_of)
    return values(function(i, random)
      local channel = channel_of(i)
      local range = channel < s.channels and channel % 4 == 1 and ranges[field] or ORDINARY[field]
      return between(range[1], range[2], random)
    end)
  end
  local set = { x = draw("x", function(i) return i % parts.CHUNK end) }
  for layer = 1, s.layers do
    local norm = s.part == LAYERS and "layer" .. layer .. ".norm." or "norm."
    for _, field in ipairs { "weight", "bias", "running_mean", "running_var" } do
      set[norm .. field] = draw(field, function(i) return i end)
    end
  end
  return set
end

---The first chunk's sum is beyond fp16, and the second's brings the whole back within it.
---@param s table
---@return table<string, table>
local function with_large_slices(s)
  local set = {
    x = uniform(99, 101), ["layer1.norm.weight"] = constant(1), ["layer1.norm.running_var"] = constant(1),
    ["layer1.weight"] = values(function(i, random)
      local chunk = i // 9 % s.channels // parts.CHUNK
      return between(-0.1, 0.1, random) + (chunk == 0 and 6 or chunk == 1 and -2 or 0)
    end),
  }
  for layer = 2, s.layers do
    set["layer" .. layer .. ".norm.weight"] = constant(1e-2)
  end
  return set
end

local shapes = {}
for half = 0, 1 do
  local suffix = half == 1 and "_f16" or ""
  shapes["layers7" .. suffix] = { part = LAYERS, half = half, size = 7, layers = 3 }
  shapes["layers14" .. suffix] = { part = LAYERS, half = half, size = 14, layers = 2 }
  shapes["stem" .. suffix] = { part = STEM, half = half, size = 36 }
  shapes["transition" .. suffix] = { part = TRANSITION, half = half, size = 14 }
  shapes["head" .. suffix] = { part = HEAD, half = half, size = 7 }
end

return task {
  name = "densenet_norms",
  shapes = shapes,
  shape_defaults = { n = 2, channels = 128, layers = 1, classes = 37 },
  tensors = function(s) return STAGES[s.part].tensors(s) end,
  reference = function(t, s) return STAGES[s.part].reference(t, s) end,
  input_sets = function(s)
    if s.part == STEM then
      -- Only the centre of each filter counts, so that the convolution has the mean of `x` at the border too.
      local centre = values(function(i) return i % (3 * 49) == 24 and 1 or 0 end)
      return { mean_of_1000 = { x = integers(998, 1002), weight = centre, ["norm.running_mean"] = normal(1000, 0.2) } }
    end
    local sets = { large_slices = s.part == LAYERS and with_large_slices(s) or nil }
    for name, ranges in pairs(CHANNELS) do
      sets[name] = with_channels(s, ranges)
    end
    return sets
  end,
  baseline = false,
  families = families,
}
