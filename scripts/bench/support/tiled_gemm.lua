-- The space on which the tuners are compared. kernel_tuner_race.py states the same one for Kernel Tuner. It names no
-- default and no hints, so that neither tuner starts with more knowledge than the other.
return task {
  name = "tiled_gemm",
  description = "y = x w^T on the ordinary cores",
  shapes = { square = { m = 2048, n = 2048, k = 2048 } },
  tensors = function(s)
    return { x = input("f32", s.m, s.k), w = input("f32", s.n, s.k), y = output("f32", s.m, s.n) }
  end,
  reference = function(t) return { y = ref.linear(t.x, t.w) } end,
  baseline = false,
  params = {
    THREADS_X = { 8, 16, 32 },
    THREADS_Y = { 4, 8, 16 },
    ROWS = { 2, 4, 8 },
    COLUMNS = { 4, 8 },
    DEPTH = { 8, 16, 32 },
    UNROLL = { 4, 32 },
    PREFETCH = { 0, 1 },
  },
  constraints = {
    two_warps = function(THREADS_X, THREADS_Y) return THREADS_X * THREADS_Y >= 64 end,
    tiles_fit = function(THREADS_X, THREADS_Y, ROWS, COLUMNS, DEPTH)
      return (THREADS_Y * ROWS + THREADS_X * COLUMNS + 8) * DEPTH * 4 <= 48 * 1024
    end,
  },
  plan = function(p, s, t)
    return launch {
      source = "tiled_gemm.cu",
      block = { p.THREADS_X, p.THREADS_Y, 1 },
      grid = { s.n // (p.THREADS_X * p.COLUMNS), s.m // (p.THREADS_Y * p.ROWS), 1 },
      args = { t.y, t.x, t.w, s.n, s.k },
    }
  end,
}
