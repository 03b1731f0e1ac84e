-- One product with a prologue and an epilogue. `layout` has a bit for each operand that is stored with k as its rows,
-- and `bits` is 32, 16 for bf16 or 15 for f16. With `shared`, all products of the batch have the same left operand.
-- With `upper` or `lower`, only the triangle that starts so far from the diagonal is kept.
return task {
  name = "products",
  shapes = { tiny = { m = 70, n = 44, k = 72 } },
  shape_defaults = { batch = 1, layout = 0, bits = 32, shared = 0, prologue = 0, upper = 0, lower = 0 },
  tensors = function(s)
    local type = ({ [32] = "f32", [16] = "bf16", [15] = "f16" })[s.bits]
    local function matrices(count, rows, bit)
      return s.layout & bit > 0 and input(type, count, s.k, rows) or input(type, count, rows, s.k)
    end
    return { a = matrices(s.shared > 0 and 1 or s.batch, s.m, 1),
             b = matrices(s.batch, s.n, 2):from(normal(0, s.k ^ -0.5)),
             bias = input(type, s.n):from(normal(0, 1)), y = output(type, s.batch, s.m, s.n) }
  end,
  reference = function(t, s)
    local a = s.prologue > 0 and ref.abs(t.a) or t.a
    local b = s.layout & 2 > 0 and t.b or ref.transpose(t.b)
    local product = ref.matmul(s.layout & 1 > 0 and ref.transpose(a) or a, b)
    local y = ref.gelu(ref.add(product, t.bias))
    return { y = s.upper > 0 and ref.triu(y, s.upper) or s.lower > 0 and ref.tril(y, -s.lower) or y }
  end,
}
