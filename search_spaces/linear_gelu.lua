-- y = GELU(x W^T + bias): a linear layer with its activation in the product's epilogue.
local gemm = require "gemm.product"

local ADD_SLICES_BLOCK = 512

---@type Product
local product = {
  folder = "tasks/linear_gelu",
  sizes = function(s) return s.m, s.n end,
  operands = function(t) return t.x, t.weight end,
  bytes = function(s) return 4 * (s.m * s.k + s.n * s.k + s.n + s.m * s.n) end,
  needs_whole_sums = true,
  epilogue = function(layout, s, t, device)
    local defines = {
      PARTIAL = layout.slices > 1,
      N_DIVISOR = layout.run_columns and s.n % layout.run_columns == 0 and layout.run_columns or 1,
    }
    if layout.slices == 1 then
      return { defines = defines, args = { t.bias, t.y }, after = {} }
    end
    local partials = scratch("f32", layout.slices, s.m, s.n)
    local add_slices = launch {
      source = "tasks/linear_gelu/add_slices.cu",
      grid = ceil_div(s.m * s.n, ADD_SLICES_BLOCK),
      block = ADD_SLICES_BLOCK,
      dependent = gemm.has_clusters(device),
      defines = { SLICES = layout.slices },
      args = { partials, t.bias, t.y, i64(s.m * s.n), s.n },
    }
    return { defines = defines, args = { t.bias, partials }, after = { add_slices } }
  end,
}

return task {
  name = "linear_gelu",
  description = "GELU(x W^T + bias)",
  shapes = { small = gemm.small_shape, large = { m = 4096, k = 4096, n = 4096 } },
  tensors = function(s)
    local initial = gemm.linear_default(s.k)
    return { x = input("f32", s.m, s.k), weight = input("f32", s.n, s.k):from(initial),
             bias = input("f32", s.n):from(initial), y = output("f32", s.m, s.n) }
  end,
  reference = function(t) return { y = ref.gelu(ref.linear(t.x, t.weight, t.bias)) } end,
  input_sets = function(s, precision)
    local tiny = gemm.tiny_scale(precision)
    return {
      -- PyTorch's bias is small beside the product, and GELU's tails are seldom reached.
      visible_bias = { bias = normal(0.5, 1) },
      -- The weight must survive the class's range as well as x.
      huge_weight = { x = normal(0, tiny), weight = gemm.linear_default(s.k):times(1 / tiny) },
      -- An ordinary bias would hide the product.
      tiny = { bias = gemm.linear_default(s.k):times(tiny) },
    }
  end,
  families = {
    auto = auto,
    hopper = require("gemm.hopper")(product),
    mma = require("gemm.mma")(product),
    simt = require("gemm.simt").family(product),
  },
  default_family = "simt",
  general = { family = "simt" },
}
