-- One shape for each of graphs.lua's graphs, with fixed inputs and naive.lua's answers for them.
local graphs = require "graphs"
local naive = require "naive"

local cases, names = { shapes = {} }, {}
for name in pairs(graphs) do
  names[#names + 1] = name
  cases.shapes[name] = { graph = #names, seed = 1 }
end

-- An output that is named after an element type has that type.
local TYPES = { f16 = "f16", bf16 = "bf16", f64 = "f64", i8 = "i8", i64 = "i64" }

local function run(operators, s, make)
  local count = 0
  local new = setmetatable({ inout = function(name, ...) return make(name, "f32", { ... }, true) end }, {
    __call = function(_, element_type, ...)
      count = count + 1
      return make("input" .. count, element_type, { ... }, false)
    end,
  })
  return graphs[names[s.graph]](operators, new, s.seed)
end

function cases.tensors(s)
  local declared, state = {}, s.seed
  local answers = run(naive, s, function(name, element_type, shape, is_inout)
    local array = naive.build(shape, function() -- values that every type holds exactly
      state = state * 2862933555777941757 + 3037000493
      return element_type:find("f") and ((state >> 57) - 64) / 32 or state >> 58
    end)
    declared[name] = (is_inout and inout or input)(element_type, shape):promised(values(array.data))
    return array
  end)
  for name, answer in pairs(answers) do
    declared[name] = declared[name] or output(TYPES[name] or "f32", #answer.data)
    answers[name] = values(answer.data)
  end
  return declared, answers
end

function cases.graph(t, s)
  return run(ref, s, function(name) return t[name] end)
end

return cases
