-- C++ names, right and misspelt, and argument lists that do not fit. The finals come after `trap` replaced the worker.
local N = 1000

local MISTAKES = {
  right = function() end,
  trap = function(fields) fields.args[4] = true end,
  misspelt_kernel = function(fields) fields.kernel = "ns::addd<half, TILE>" end,
  misspelt_constant = function(fields, t) fields.constants = { ["ns::ofsets"] = t.offsets } end,
  oversized_constant = function(fields, t) fields.constants = { ["ns::offsets"] = t.x } end,
  too_few_arguments = function(fields) fields.args[4] = nil end,
  wide_argument = function(fields) fields.args[3] = i64(N) end,
  float_argument = function(fields) fields.args[3] = 1.0 * N end,
}

local variants = {}
for name in pairs(MISTAKES) do variants[#variants + 1] = name end

return task {
  name = "names",
  shapes = { only = { n = N } },
  tensors = function(s)
    return { x = input("f16", s.n // 4, 4), offsets = input("f32", 4), y = output("f16", s.n // 4, 4) }
  end,
  reference = function(t) return { y = ref.add(t.x, t.offsets) } end,
  baseline = false,
  params = { variant = variants, TILE = { 2, 8 } },
  constraints = { mistakes_once = function(variant, TILE) return variant == "right" or TILE == 2 end },
  plan = function(p, s, t)
    local fields = { source = "names.cu", kernel = "ns::add<half, TILE>", grid = ceil_div(s.n, 64 * p.TILE), block = 64,
                     constants = { ["ns::offsets"] = t.offsets }, args = { t.x, t.y, s.n, false } }
    MISTAKES[p.variant](fields, t)
    return launch(fields)
  end,
}
