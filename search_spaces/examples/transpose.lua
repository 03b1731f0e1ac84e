-- Shows parameters as template arguments, a plain kernel as the reference, and integers, which must match exactly.
return task {
  name = "transpose",
  description = "The transpose of a matrix of integers",
  shapes = { small = { rows = 301, columns = 203 }, large = { rows = 8192, columns = 8192 } },
  tensors = function(s)
    return {
      matrix = input("i32", s.rows, s.columns):from(integers(0, 1 << 30)),
      out = output("i32", s.columns, s.rows),
    }
  end,
  reference = function(t, s)
    return launch { source = "transpose.cu", kernel = "transpose_plainly", block = 256,
                    problem_size = s.rows * s.columns, args = { t.out, t.matrix, s.rows, s.columns } }
  end,
  params = { TILE = { 16, 32, 64 }, ROWS = { 2, 4, 8, 16 }, PADDED = { false, true } },
  constraints = { whole_warps = function(TILE, ROWS) return TILE * ROWS >= 64 end },
  default = { TILE = 32, ROWS = 8, PADDED = false },
  plan = function(p, s, t)
    return launch {
      source = "transpose.cu",
      kernel = "transpose<int, TILE, ROWS, PADDED>",
      block = { p.TILE, p.ROWS },
      problem_size = { s.columns, s.rows },
      grid_div = { p.TILE, p.TILE },
      args = { t.out, t.matrix, s.rows, s.columns },
    }
  end,
}
