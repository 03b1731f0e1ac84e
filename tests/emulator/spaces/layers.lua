-- Linear layers on the same rows, after a norm: none (0), RMS, layer, or RMS spelled out (3). `form` is 1 for one layer
-- with a residual, 2 for three side by side, 3 for a gated pair, and 4 for the gated halves of one. `bits` is as in
-- products.lua, and with `transposed` the weights have a row for each input.
local FORMS = { { 1 }, { 2, 1, 1 }, { 1, 1 }, { 2 } } -- the layers' widths, in n

local function normalised(t, norm)
  if norm == 3 then
    local x = ref.cast(t.x, "f32")
    local scaled = ref.mul(x, ref.rsqrt(ref.add(ref.mean(ref.mul(x, x), 2), 1e-5)))
    return ref.mul(t.gain, ref.cast(scaled, t.x.type))
  end
  return norm == 0 and t.x or ref[norm == 1 and "rms_norm" or "layer_norm"](t.x, { weight = t.gain })
end

return task {
  name = "layers",
  shapes = { tiny = { m = 3, n = 32, k = 264 } },
  shape_defaults = { norm = 0, form = 1, bias = 0, bits = 16, transposed = 0 },
  tensors = function(s)
    local type = ({ [32] = "f32", [16] = "bf16", [15] = "f16" })[s.bits]
    local t = { x = input(type, s.m, s.k), y = output(type, s.m, s.n), other = input(type, s.m, s.n),
                gain = s.norm > 0 and input(type, s.k):from(uniform(0.5, 1.5)):weight() or nil }
    for i, width in ipairs(FORMS[s.form]) do
      local shape = s.transposed > 0 and { s.k, width * s.n } or { width * s.n, s.k }
      t["weight" .. i] = input(type, shape):from(normal(0, s.k ^ -0.5)):weight()
      t["bias" .. i] = s.bias > 0 and i ~= 2 and input(type, width * s.n):from(normal(0, 1)):weight() or nil
    end
    return t
  end,
  reference = function(t, s)
    local x, parts = normalised(t, s.norm), {}
    for i, width in ipairs(FORMS[s.form]) do
      local weight, bias = t["weight" .. i], s.bias > 0 and i ~= 2 and t["bias" .. i] or nil
      local layer = ref.linear(x, s.transposed > 0 and ref.transpose(weight) or weight, bias)
      for start = 0, width - 1 do parts[#parts + 1] = ref.slice(layer, 2, start * s.n, s.n) end
    end
    local y = parts[2] and ref.mul(ref.silu(parts[1]), parts[2]) or parts[1]
    if parts[3] then
      y = ref.add(ref.sub(parts[1], parts[2]), ref.sub(ref.flip(parts[3], 2), ref.abs(ref.flip(parts[4], 2))))
    end
    return { y = ref.add(y, t.other) }
  end,
  baseline = false,
}
