-- A small task beside an input of any size.
local cases = require "cases"

local doubling = cases.doubling {}

return task {
  name = "ballast",
  shapes = { light = { megabytes = 1 }, terabyte = { megabytes = 1 << 20 } },
  tensors = function(s)
    local tensors = doubling.tensors()
    tensors.ballast = input("u8", s.megabytes << 20)
    return tensors
  end,
  reference = doubling.reference,
  baseline = false,
  params = { variant = { "right" } },
  plan = function(_, _, t) return cases.twice(t) end,
}
