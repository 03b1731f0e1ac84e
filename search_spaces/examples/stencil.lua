-- Shows constant memory, and a kernel written for Kernel Tuner: block_size_x, grid divisors and an unroll factor.
local SIDE = 5

return task {
  name = "stencil",
  description = "A 5 x 5 stencil over an image",
  shapes = { small = { height = 301, width = 203 }, large = { height = 4096, width = 4096 } },
  tensors = function(s)
    return {
      image = input("f32", 1, 1, s.height + SIDE - 1, s.width + SIDE - 1),
      weights = input("f32", 1, 1, SIDE, SIDE),
      result = output("f32", s.height, s.width),
    }
  end,
  reference = function(t) return { result = ref.conv(t.image, t.weights) } end,
  params = {
    block_size_x = { 32, 64, 128 },
    block_size_y = { 1, 2, 4, 8 },
    tile_size_y = { 1, 2, 4, 8 },
    loop_unroll_factor_rows = { 0, 1, SIDE }, -- 0 leaves it to the compiler
  },
  default = { block_size_x = 32, block_size_y = 8, tile_size_y = 1, loop_unroll_factor_rows = 1 },
  plan = function(p, s, t)
    return launch {
      source = "stencil.cu",
      block = { p.block_size_x, p.block_size_y },
      problem_size = { s.width, s.height },
      grid_div = { p.block_size_x, p.block_size_y * p.tile_size_y },
      constants = { weights = t.weights },
      args = { t.result, t.image, s.height, s.width },
    }
  end,
}
