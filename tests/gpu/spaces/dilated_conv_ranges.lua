-- The shipped dilated_conv, on inputs that cancel or that hold more range than fp16 does.
local shipped = require "dilated_conv"

local TAPS, SECOND_DIFFERENCE = 3, { 1, -2, 1 }

---@param channel integer
---@param factor number
---@return number
local function outlier(channel, factor)
  return channel % 32 == 5 and factor or 1
end

---@param s table
---@param factor fun(output: integer, input: integer): number
---@return table distribution
local function weights_times(s, factor)
  return values(function(i, random)
    return (2 * random() - 1) / math.sqrt(s.channels) * factor(i // TAPS // s.channels, i // TAPS % s.channels)
  end)
end

---@param s table
---@param gamma number of a few channels
---@param weight number by which their weights are multiplied
---@return table set
local function few_channels(s, gamma, weight)
  return {
    gamma = values(function(channel) return outlier(channel, gamma) end),
    beta = constant(0),
    weight = weights_times(s, function(_, input) return outlier(input, weight) end),
  }
end

-- Second differences of a slow signal, as an edge detector takes: the results are a small part of their terms.
---@param s table
---@return table set
local function smooth_signal(s)
  return {
    x = values(function(i, random)
      return math.sin(i // s.length) * math.sin(math.pi * (i % s.length) / s.length) ^ 2 + 0.03 * random()
    end),
    weight = values(function(i, random)
      return math.sin((i // TAPS) ^ 2) * SECOND_DIFFERENCE[i % TAPS + 1] * (1 + 0.01 * random())
    end),
  }
end

shipped.name = "dilated_conv_ranges"

function shipped.input_sets(s, precision)
  local wide = precision == "fp16" and 1e3 or 1e12
  local sets = {
    large_activations = few_channels(s, wide, 1 / wide),
    large_weights = few_channels(s, 1 / wide, wide),
    one_ignored_outlier = few_channels(s, wide, 0),
    flat_channels = { x = normal(5, 1e-4), mean = constant(5), variance = constant(1e-8), gamma = constant(1e3) },
    far_mean = { x = normal(1e3, 1e-2), mean = constant(1e3), variance = constant(1e-4), gamma = constant(1e3) },
  }
  -- ReLU lets those channels through at one position, so only the warps near it need the exact path.
  sets.one_ignored_outlier.x = values(function(i, random)
    local is_muted = outlier(i // s.length % s.channels, 0) == 0
    return not is_muted and 4 * random() - 2 or i % s.length == s.length // 2 and 2 or -2
  end)
  if precision == "fp32" then
    sets.smooth_signal = smooth_signal(s)
  end
  return sets
end

return shipped
