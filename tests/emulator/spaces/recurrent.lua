-- A recurrent layer of each kind.
local CELLS, GATES = { "lstm", "gru", "tanh", "relu" }, { 4, 3, 1, 1 }

local shapes = {}
for i, name in ipairs(CELLS) do shapes[name] = { cell = i, steps = 5, batch = 3, units = 20 } end

return task {
  name = "recurrent",
  shapes = shapes,
  tensors = function(s)
    local width, is_lstm = GATES[s.cell] * s.units, s.cell == 1
    return {
      gates = input("f32", s.steps, s.batch, width), bias = input("f32", width):weight(),
      weight = input("f32", width, s.units):from(uniform(-0.2, 0.2)):weight(),
      hidden = input("f32", s.batch, s.units), memory = is_lstm and inout("f32", s.batch, s.units) or nil,
      y = output("f32", s.steps, s.batch, s.units),
    }
  end,
  reference = function(t, s)
    local y, memory = ref.recurrent(t.gates, t.weight, {
      cell = CELLS[s.cell], hidden = t.hidden, memory = s.cell == 1 and t.memory or nil, bias = t.bias,
      reverse = s.cell == 2,
    })
    return { y = y, memory = memory }
  end,
  baseline = false,
}
