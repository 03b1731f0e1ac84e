-- The shipped lenet5, on images and weights that cancel or that hold more range than fp16 does.
local shipped = require "lenet5"

local WIDE, TAPS, MAPS, PLACES, PIXELS, FEATURES = 1e12, 25, 6, 25, 1024, 400

---Uniform values, of which those that `is_chosen` picks are multiplied by `factor`.
---@param bound number
---@param factor number
---@param is_chosen fun(index: integer): boolean
---@return table distribution
local function some_times(bound, factor, is_chosen)
  return values(function(i, random) return bound * (2 * random() - 1) * (is_chosen(i) and factor or 1) end)
end

---@param factor number
---@return table set in which the next layer undoes the factor
local function one_map_times(factor)
  return {
    ["conv1.weight"] = some_times(0.5, factor, function(i) return i // TAPS == 2 end),
    ["conv1.bias"] = some_times(0.5, factor, function(i) return i == 2 end),
    ["conv2.weight"] = some_times(0.2, 1 / factor, function(i) return i // TAPS % MAPS == 2 end),
  }
end

---@param factor number
---@return table set in which the next layer undoes the factor
local function one_plane_times(factor)
  return {
    ["conv2.weight"] = some_times(0.2, factor, function(i) return i // (TAPS * MAPS) == 11 end),
    ["conv2.bias"] = some_times(0.5, factor, function(i) return i == 11 end),
    ["fc1.weight"] = some_times(0.1, 1 / factor, function(i) return i % FEATURES // PLACES == 11 end),
  }
end

-- Each filter's weights add up to nothing, so that it cancels an image's offset.
local EDGE_FILTERS = values(function(i)
  local frequency = 1 + i // TAPS
  return math.sin(frequency) * math.sin(frequency * (i % TAPS - TAPS // 2))
end)

shipped.name = "lenet5_ranges"

function shipped.input_sets()
  return {
    large_map = one_map_times(WIDE),
    fairly_large_map = one_map_times(1e5),
    small_map = one_map_times(1 / WIDE),
    large_plane = one_plane_times(WIDE),
    small_plane = one_plane_times(1 / WIDE),
    -- The first pixel of every third image reaches only the first feature of each plane.
    ignored_hot_pixels = {
      x = some_times(2, WIDE, function(i) return i % (3 * PIXELS) == 0 end),
      ["fc1.weight"] = some_times(0.1, 0, function(i) return i % PLACES == 0 end),
    },
    bright_images = { x = normal(100, 1), ["conv1.weight"] = EDGE_FILTERS },
    dark_images = { x = normal(-100, 1), ["conv1.weight"] = EDGE_FILTERS },
    blank_images = {
      x = some_times(2, 0, function(i) return i // PIXELS % 2 == 1 end),
      ["conv1.bias"] = constant(0),
      ["conv2.bias"] = constant(0),
    },
  }
end

return shipped
