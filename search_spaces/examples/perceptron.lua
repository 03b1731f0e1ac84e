-- A network of four linear layers with ReLU between them, tuned as one task. The two middle layers are one problem.
local function widths(s) return { s.inputs, s.hidden, s.hidden, s.hidden, s.classes } end

local function weight(inputs, ...) return input("f32", ...):from(uniform(-inputs ^ -0.5, inputs ^ -0.5)):weight() end

local function layer_reference(x, w, bias, relu)
  local y = ref.linear(x, w, bias)
  return relu and ref.relu(y) or y
end

local linear = stage {
  name = "linear",
  dimensions = { "batch", "inputs", "outputs", "relu" },
  tensors = function(s)
    return { x = input("f32", s.batch, s.inputs), weight = weight(s.inputs, s.outputs, s.inputs),
             bias = weight(s.inputs, s.outputs), y = output("f32", s.batch, s.outputs) }
  end,
  reference = function(t, s) return { y = layer_reference(t.x, t.weight, t.bias, s.relu == 1) } end,
  params = { block = { 64, 128, 256 }, lanes = { 1, 4, 8, 16, 32 }, rows = { 1, 2, 4, 8 } },
  default = { block = 128, lanes = 1, rows = 1 },
  -- Sizes are arguments, not macros, so that all layers share their compiled code.
  plan = function(p, s, t)
    return launch { source = "perceptron.cu", kernel = "linear", defines = { LANES = p.lanes, ROWS = p.rows },
                    block = p.block, grid = { ceil_div(s.outputs * p.lanes, p.block), ceil_div(s.batch, p.rows) },
                    args = { t.x, t.weight, t.bias, t.y, s.batch, s.inputs, s.outputs,
                             s.relu == 1 and 0.0 or -math.huge } }
  end,
  work = function(_, s) return { flops = 2 * s.batch * s.inputs * s.outputs } end,
}

return task {
  name = "perceptron",
  shapes = { small = { batch = 32, inputs = 784, hidden = 256, classes = 10 } },
  tensors = function(s)
    local tensors, width = { x = input("f32", s.batch, s.inputs), y = output("f32", s.batch, s.classes) }, widths(s)
    for i = 1, #width - 1 do
      tensors["fc" .. i .. ".weight"] = weight(width[i], width[i + 1], width[i])
      tensors["fc" .. i .. ".bias"] = weight(width[i], width[i + 1])
    end
    return tensors
  end,
  reference = function(t, s)
    local x, layers = t.x, #widths(s) - 1
    for i = 1, layers do
      x = layer_reference(x, t["fc" .. i .. ".weight"], t["fc" .. i .. ".bias"], i < layers)
    end
    return { y = x }
  end,
  plan = function(_, s, t)
    local width, calls, x = widths(s), {}, t.x
    local hidden = { scratch("f32", s.batch, s.hidden), scratch("f32", s.batch, s.hidden) }
    for i = 1, #width - 1 do
      local name, is_last = "fc" .. i, i == #width - 1
      local y = is_last and t.y or hidden[i % 2 + 1]
      calls[i] = linear {
        label = name, shape = { batch = s.batch, inputs = width[i], outputs = width[i + 1], relu = is_last and 0 or 1 },
        tensors = { x = x, weight = t[name .. ".weight"], bias = t[name .. ".bias"], y = y },
      }
      x = y
    end
    return calls
  end,
}
