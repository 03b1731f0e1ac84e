-- Graphs for the templates pool and depthwise. x has two images, and a dimension for each size that is not 0.
local function window(s)
  return { stride = s.stride, padding = s.padding, dilation = s.dilation > 1 and s.dilation or nil }
end

local function pooled(pool, x, s)
  local options = window(s)
  options.size, options.ceil_mode = s.taps, true
  return pool(x, options)
end

local function input_of(t, s)
  return s.prologue > 0 and ref.add(t.x, t.shift) or t.x
end

local GRAPHS = {
  function(t, s) return ref.abs(pooled(ref.max_pool, input_of(t, s), s)) end,
  function(t, s) return pooled(ref.avg_pool, t.x, s) end,
  function(t, s)
    local options = window(s)
    options.groups = s.groups
    return ref.relu(ref.conv(input_of(t, s), t.weight, t.bias, options))
  end,
}

local TYPES = { "f32", "bf16", "f64" }

local function shape(graph)
  return { graph = graph, type = 1, depth = 0, height = 19, width = 44, groups = 3, channels = 1, filters = 1, taps = 3,
           stride = 1, padding = 1, dilation = 1, prologue = 1 }
end

return task {
  name = "windows",
  shapes = { max = shape(1), average = shape(2), conv = shape(3) },
  tensors = function(s)
    local type, x, weight = TYPES[s.type], { 2, s.groups * s.channels }, { s.groups * s.filters, s.channels }
    for _, size in ipairs { s.depth, s.height, s.width } do
      if size > 0 then x[#x + 1], weight[#weight + 1] = size, s.taps end
    end
    local t = { x = input(type, x), shift = input(type, s.width), weight = input(type, weight),
                bias = input(type, weight[1]) }
    t.y = output(type, GRAPHS[s.graph](t, s).count)
    return t
  end,
  reference = function(t, s) return { y = GRAPHS[s.graph](t, s) } end,
}
