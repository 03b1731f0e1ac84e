-- Recurrent layers of each kind: a stack of `layers`, with `ways` directions in the last. `start` is the size of
-- the first state.
local CELLS, GATES = { "lstm", "gru", "tanh", "relu" }, { 4, 3, 1, 1 }

local shapes = {}
for i, name in ipairs(CELLS) do shapes[name] = { cell = i, steps = 5, batch = 3, units = 20 } end

return task {
  name = "recurrent",
  shapes = shapes,
  shape_defaults = { layers = 1, ways = 1, start = 1 },
  tensors = function(s)
    local width, is_lstm = GATES[s.cell] * s.units, s.cell == 1
    local weights = uniform(-s.units ^ -0.5, s.units ^ -0.5)
    local t = {
      gates = input("f32", s.steps, s.batch, width), bias = input("f32", width):weight(),
      hidden = input("f32", s.batch, s.units):from(normal(0, s.start)),
      memory = is_lstm and inout("f32", s.batch, s.units) or nil,
      y = output("f32", s.steps, s.batch, s.units),
    }
    for i = 1, 2 * s.layers + s.ways - 2 do t["weight" .. i] = input("f32", width, s.units):from(weights):weight() end
    return t
  end,
  reference = function(t, s)
    local function run(gates, weight, reverse)
      return ref.recurrent(gates, weight, { cell = CELLS[s.cell], hidden = t.hidden, bias = t.bias, reverse = reverse,
                                            memory = s.cell == 1 and t.memory or nil })
    end
    local gates, y, memory = t.gates, nil, nil
    for layer = 1, s.layers do
      gates = y and ref.linear(y, t["weight" .. 2 * layer - 2], layer == 2 and t.bias or nil) or gates
      y, memory = run(gates, t["weight" .. 2 * layer - 1], s.cell == 2 and s.layers == 1)
    end
    return { y = s.ways == 1 and y or ref.sub(y, (run(gates, t["weight" .. 2 * s.layers], true))), memory = memory }
  end,
  baseline = false,
}
