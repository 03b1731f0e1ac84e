-- Tasks that are themselves at fault: too weak to catch a wrong kernel, or impossible to validate at all.
local cases = require "cases"

local N = cases.N

local function answering(reference, plan)
  return cases.doubling({ right = plan }, { reference = function(t) return { y = reference(t.x) } end })
end

local function with_input(name, changes)
  changes.tensors = function() return { x = input("f32", N), y = output("f32", N), [name] = input("f32", N) } end
  return cases.doubling({}, changes)
end

return cases.task("tasks", {
  sound = cases.doubling {},
  constant = answering(function(x) return ref.add(ref.scale(x, 0), 1) end,
                       function(t) return fill { buffer = t.y, value = 1 } end),
  identity = answering(function(x) return ref.scale(x, 1 + 1e-6) end,
                       function(t) return copy { from = t.x, to = t.y } end),
  ignoring = with_input("unused", {}),
  drowning = with_input("faint", {
    reference = function(t) return { y = ref.add(ref.scale(t.x, 2), ref.scale(t.faint, 1e-9)) } end,
  }),

  not_finite = answering(ref.log),
  zero = answering(function(x) return ref.scale(x, 0) end),
  crashing = cases.doubling({}, {
    reference = function(t) return cases.launcher("common.cu")("scale", N, t.x, nullptr, N, 2.0) end,
  }),
})
