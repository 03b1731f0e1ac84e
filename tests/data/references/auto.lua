-- graphs.lua's graphs for the family `auto`. The right answers are naive.lua's, so nothing generated vouches for them.
local cases = require "cases"

return task {
  name = "auto",
  shapes = cases.shapes,
  tensors = function(s) return (cases.tensors(s)) end,
  reference = function(_, s) return select(2, cases.tensors(s)) end,
  baseline = cases.graph,
}
