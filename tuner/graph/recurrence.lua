-- Recurrent layers, with PyTorch's cells and its order of gates. A "recurrence" node holds the state before the first
-- step and after each: the hidden units, and then an LSTM's memory.
local check = require "tuner.base.check"
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"

local operand, reshape, show, slice = graph.operand, operators.reshape, graph.show, operators.slice
local recurrence = {}

local GATE_COUNTS = { lstm = 4, gru = 3, tanh = 1, relu = 1 }

---@param gates Value what the input adds to each gate, as [steps x batch x gates * units]
---@param weight Value
---@param options { cell: string, hidden?: Value, memory?: Value, bias?: Value, reverse?: boolean }
---@return Node hidden, Node? memory the first after each step, and an LSTM's after the last
function recurrence.recurrent(gates, weight, options)
  local name = "recurrent"
  gates, weight = operand(name, gates, "the first argument"), operand(name, weight, "the weight")
  options = graph.options(name, options, { "cell", "hidden", "memory", "bias", "reverse" })
  local cell = check.choice(options.cell, check.sorted_keys(GATE_COUNTS), "cell in ref.recurrent:")
  local steps, batch, width = table.unpack(gates.shape)
  local units = weight.shape[#weight.shape]
  if #gates.shape ~= 3 or width ~= units * GATE_COUNTS[cell] or show(weight.shape) ~= show { width, units } then
    check.fail("ref.%s: the gates %s and the weight %s do not suit a cell with %d gates", name, show(gates.shape),
               show(weight.shape), GATE_COUNTS[cell])
  elseif options.memory and cell ~= "lstm" then
    check.fail("ref.%s: only an lstm has a 'memory'", name)
  end
  local function first(field)
    local state = operand(name, options[field] or operators.full(0, batch, units), "'" .. field .. "'")
    return show(state.shape) == show { batch, units } and reshape(state, 1, batch, units) or
      check.fail("ref.%s: '%s' is %s, not %s", name, field, show(state.shape), show { batch, units })
  end
  local reverse = graph.flag(name, options, "reverse", false)
  local function in_order(x) return reverse and operators.flip(x, 1) or x end
  local start = cell == "lstm" and operators.concat({ first "hidden", first "memory" }, 3) or first "hidden"
  local bias = graph.vector(name, options.bias or operators.full(0, width), "'bias'", width)
  local states = graph.node("recurrence", graph.copy(start.shape, 1, steps + 1),
                            { in_order(gates), operators.transpose(weight), bias, start }, { cell = cell })
  local hidden = in_order(slice(slice(states, 1, 1, steps), 3, 0, units))
  if cell ~= "lstm" then return hidden end
  return hidden, reshape(slice(slice(states, 1, steps, 1), 3, units, units), batch, units)
end

return recurrence
