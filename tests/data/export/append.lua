-- Writes a row into a large store, and counts the rows. Its kernel is never run.
return task {
  name = "append",
  shapes = { small = { slots = 1024 } },
  tensors = function(s)
    return { count = output("i32", 1), row = input("f32", 64), store = inout("f32", s.slots, 64) }
  end,
  reference = variant {},
  plan = function(_, _, t)
    local code = 'extern "C" __global__ void append(float *store, const float *row) { *store = *row; }'
    return launch { code = code, kernel = "append", grid = 1, block = 64, args = { t.store, t.row } }
  end,
}
