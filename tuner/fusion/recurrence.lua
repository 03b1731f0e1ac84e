-- The plain kernel of a recurrent layer: a block takes one sequence through all its steps, and a thread one unit.
local dialect = require "tuner.fusion.dialect"
local expression = require "tuner.fusion.expression"
local index = require "tuner.fusion.index"
local launch = require "tuner.fusion.launch"

local recurrence = {}

local STEPS = [[
    const Index sequence = blockIdx.x;
    for (Index step = 0; step < $steps; step++) {
        for (Index unit = threadIdx.x; unit < $units; unit += $block) {
            $real sums[$gates] = {};
#pragma unroll 8
            for (Index other = 0; other < $units; other++) {
$accumulate
            }
$update
        }
        __syncthreads();
    }
]]

---@alias Formula fun(name: string, a: string, b?: string): string

---Each gives the next state from the last, and from what the input and the hidden units add to each gate.
---@type table<string, fun(f: Formula, given: string[], own: string[], state: string[]): string[]>
local cells = {}

function cells.lstm(f, given, own, state)
  local function gate(number, formula) return f(formula, f("add", given[number], own[number])) end
  local memory = f("add", f("mul", gate(2, "sigmoid"), state[2]), f("mul", gate(1, "sigmoid"), gate(3, "tanh")))
  return { f("mul", gate(4, "sigmoid"), f("tanh", memory)), memory }
end

function cells.gru(f, given, own, state)
  local reset, kept = f("sigmoid", f("add", given[1], own[1])), f("sigmoid", f("add", given[2], own[2]))
  local new = f("tanh", f("add", given[3], f("mul", reset, own[3])))
  return { f("add", new, f("mul", kept, f("sub", state[1], new))) }
end

for _, name in ipairs { "tanh", "relu" } do
  cells[name] = function(f, given, own) return { f(name, f("add", given[1], own[1])) } end
end

---@param context Context
---@param node Node
---@param weight Storage of the node's second input
---@param states Storage whose first step is filled
---@return Kernel
function recurrence.kernel(context, node, weight, states)
  local body, gates, block = launch.body(context), node.inputs[1], context.block_threads
  local real, steps, batch, units = body:real(node.type), gates.shape[1], gates.shape[2], weight.shape[1]
  local step, sequence = index.variable("step", steps), index.variable("sequence", batch)
  local other, gate_count = index.variable("other", units), gates.shape[3] // units
  local function column(part) return index.sum({ index.variable("unit", units) }, { 1 }, (part - 1) * units) end
  local function formula(name, a, b) return body.define(real, dialect.apply(name, real, a, b)) end
  local hidden = body:load(states, { { step, sequence, other } }, real)[1]
  for gate = 1, gate_count do
    body:statement("sums[%d] += %s * %s;", gate - 1, hidden, body:load(weight, { { other, column(gate) } }, real)[1])
  end
  local accumulate, given, own, state = body:flush((" "):rep(16)), {}, {}, {}
  for gate = 1, gate_count do
    local bias = expression.read(body, context.locate, node.inputs[3], { { column(gate) } }, real)[1]
    given[gate] = expression.read(body, context.locate, gates, { { step, sequence, column(gate) } }, real)[1]
    own[gate] = formula("add", ("sums[%d]"):format(gate - 1), bias)
  end
  for part = 1, node.shape[3] // units do
    state[part] = body:load(states, { { step, sequence, column(part) } }, real)[1]
  end
  for part, value in ipairs(cells[node.attributes.cell](formula, given, own, state)) do
    body:store(states, { { index.sum({ step }, { 1 }, 1), sequence, column(part) } }, { value })
  end
  return launch.finish(body, batch, { batch, 1, 1 }, block, (STEPS:gsub("%$(%a+)", {
    steps = steps, units = units, block = block, real = real, gates = gate_count, accumulate = accumulate,
    update = body:flush((" "):rep(12)),
  })))
end

return recurrence
