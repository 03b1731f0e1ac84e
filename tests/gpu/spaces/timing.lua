-- Kernels that last a set number of cycles. `first` and `last` are the same kernel, `slower` takes 3% longer, and
-- nothing reads `ignored`. Each `filler` takes milliseconds, and keeps a run going long enough to be interrupted.
local cases = require "cases"

local doubling, run = cases.doubling {}, cases.launcher("common.cu")
local CYCLES = { first = 200000, slower = 206000, filler = 10000000, last = 200000 }

local numbers = {}
for i = 1, 50 do numbers[i] = i end

return task {
  name = "timing",
  shapes = { short = { fillers = 1 }, long = { fillers = #numbers } },
  tensors = doubling.tensors,
  reference = doubling.reference,
  baseline = false,
  params = { variant = { "first", "slower", "filler", "last" }, ignored = { 1, 2 }, number = numbers },
  constraints = {
    numbered = function(variant, number, fillers) return number <= (variant == "filler" and fillers or 1) end,
  },
  plan = function(p, _, t)
    return run("twice_slowly", cases.N, CYCLES[p.variant], t.x, t.y, cases.N, p.variant == "last" and 0 or p.number)
  end,
}
