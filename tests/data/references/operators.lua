-- One shape for each of graphs.lua's graphs. The answers come from naive.lua, as inputs named answer_OUTPUT, and the
-- default variant copies them out. So it is valid exactly when the reference agrees with naive.lua.
local cases = require "cases"

local function tensors(s)
  local declared, answers = cases.tensors(s)
  for name, answer in pairs(answers) do
    declared["answer_" .. name] = input(declared[name].type, declared[name].count):from(answer)
  end
  return declared
end

local function copy_answers(_, _, t)
  local copies = {}
  for name, tensor in pairs(t) do
    if name:find("^answer_") then copies[#copies + 1] = copy { from = tensor, to = t[name:sub(8)] } end
  end
  return copies
end

return task {
  name = "operators",
  shapes = cases.shapes,
  tensors = tensors,
  reference = cases.graph,
  families = { answers = { params = { only = { true } }, plan = copy_answers }, auto = auto },
  default_family = "answers",
}
