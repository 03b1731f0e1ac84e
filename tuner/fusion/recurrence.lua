-- The plain kernel of a recurrent layer: blocks take one sequence through all its steps, 32 units at a time. Their
-- warps share each unit's sums.
local dialect = require "tuner.fusion.dialect"
local expression = require "tuner.fusion.expression"
local index = require "tuner.fusion.index"
local launch = require "tuner.fusion.launch"

local recurrence = {}

local WARP = 32

local STEPS = [[
    __shared__ $real partial[$warps][$gates][32];
    const Index sequence = blockIdx.x, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    for (Index step = 0; step < $steps; step++) {
        for (Index first = 32 * blockIdx.y; first < $units; first += 32 * gridDim.y) {
            const Index unit = first + lane;
            $real sums[$gates] = {};
#pragma unroll 8
            for (Index other = unit < $units ? warp : $units; other < $units; other += $warps) {
$accumulate
            }
            for (int gate = 0; gate < $gates; gate++) partial[warp][gate][lane] = sums[gate];
            __syncthreads();
            if (warp == 0 && unit < $units) {
                for (int from = 1; from < $warps; from++)
                    for (int gate = 0; gate < $gates; gate++) sums[gate] += partial[from][gate][lane];
$update
            }
            __syncthreads();
        }
$meet    }
]]

local MEET = [[
        if (threadIdx.x == 0) {
            __threadfence();
            atomicAdd(&%s, 1u);
            while (atomicAdd(&%s, 0u) < (step + 1) * gridDim.y) {}
            __threadfence();
        }
        __syncthreads();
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

---How many blocks can share a sequence, if all must be on the GPU at once.
---@param node Node
---@param sm_count integer
---@return integer
function recurrence.sharers(node, sm_count)
  return math.max(1, math.min(sm_count // node.shape[2], index.ceil_div(node.inputs[2].shape[1], WARP)))
end

---@param context Context
---@param node Node
---@param weight Storage of the node's second input
---@param states Storage whose first step is filled
---@param arrivals? Storage a zero for each sequence, if several blocks share one
---@return Kernel
function recurrence.kernel(context, node, weight, states, arrivals)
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
  local update, count = body:flush((" "):rep(16)), arrivals and body:element(arrivals, { sequence })
  local grid = { batch, arrivals and recurrence.sharers(node, context.sm_count) or 1, 1 }
  local kernel = launch.finish(body, batch, grid, block, (STEPS:gsub("%$(%a+)", {
    steps = steps, units = units, warps = block // WARP, real = real, gates = gate_count, accumulate = accumulate,
    update = update, meet = count and MEET:format(count, count) or "",
  })))
  kernel.is_cooperative = arrivals and true
  return kernel
end

return recurrence
