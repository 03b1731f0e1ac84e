-- One product with a prologue and an epilogue. `layout` has a bit for each operand that is stored with k as its rows,
-- and `bits` is 32, 16 for bf16 or 15 for f16. With `shared`, all products of the batch have the same left operand.
-- With `upper` or `lower`, only the triangle that starts so far from the diagonal is kept. `after` chooses a
-- reduction, whose lines are `window` long where they are not whole.
local AFTER = {
  function(y) return ref.tanh(ref.logsumexp(y, 3)) end,
  function(y) return ref.max(y, 2) end,
  function(y, s) return ref.exp(ref.max_pool(y, { size = s.window })) end,
  function(y, s) return ref.var(ref.reshape(ref.add(y, 100), -1, s.window), 2) end,
  function(y, s) return ref.mean(ref.reshape(y, -1, s.window, s.n), 2) end,
  function(y) return ref.mul(ref.softmax(y, 3), 3) end,
  function(y, s) return ref.group_norm(ref.reshape(y, -1, s.n), { groups = s.n // s.window }) end,
  function(y, s)
    local rows = ref.reshape(ref.add(y, 100), -1, s.n)
    local mean, variance = ref.batch_statistics(rows)
    return ref.relu(ref.batch_norm(rows, { mean = mean, variance = variance }))
  end,
  function(y) return ref.log_softmax(y, 2) end,
}

local function result(t, s)
  local a = s.prologue > 0 and ref.abs(t.a) or t.a
  local b = s.layout & 2 > 0 and t.b or ref.transpose(t.b)
  local product = ref.matmul(s.layout & 1 > 0 and ref.transpose(a) or a, b)
  local y = ref.gelu(ref.add(product, t.bias))
  if s.after > 0 then return AFTER[s.after](y, s) end
  return s.upper > 0 and ref.triu(y, s.upper) or s.lower > 0 and ref.tril(y, -s.lower) or y
end

return task {
  name = "products",
  shapes = { tiny = { m = 70, n = 44, k = 72 } },
  shape_defaults = { batch = 1, layout = 0, bits = 32, shared = 0, prologue = 0, upper = 0, lower = 0, after = 0,
                     window = 2 },
  tensors = function(s)
    local type = ({ [32] = "f32", [16] = "bf16", [15] = "f16" })[s.bits]
    local function matrices(count, rows, bit)
      return s.layout & bit > 0 and input(type, count, s.k, rows) or input(type, count, rows, s.k)
    end
    local t = { a = matrices(s.shared > 0 and 1 or s.batch, s.m, 1),
                b = matrices(s.batch, s.n, 2):from(normal(0, s.k ^ -0.5)), bias = input(type, s.n):from(normal(0, 1)) }
    t.y = output(type, result(t, s).shape)
    return t
  end,
  reference = function(t, s) return { y = result(t, s) } end,
}
