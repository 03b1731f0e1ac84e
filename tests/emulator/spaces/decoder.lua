-- Layers of attention and a gated perceptron, each with weights of its own.
local WIDTH, HEADS, HEAD = 256, 4, 64

return task {
  name = "decoder",
  shapes = { deep = { layers = 96 } },
  shape_defaults = { tokens = 32 },
  tensors = function(s)
    local tensors = { x = input("bf16", s.tokens, WIDTH), y = output("bf16", s.tokens, WIDTH) }
    for layer = 1, s.layers do
      for name, rows in pairs { project = 3 * WIDTH, mix = WIDTH, widen = 2 * WIDTH, narrow = WIDTH } do
        tensors[name .. layer] = input("bf16", rows, WIDTH):from(normal(0, 0.02)):weight()
      end
    end
    return tensors
  end,
  reference = function(t, s)
    local x = t.x
    for layer = 1, s.layers do
      local heads = ref.permute(ref.reshape(ref.linear(ref.rms_norm(x), t["project" .. layer]), -1, 3, HEADS, HEAD),
                                2, 3, 1, 4)
      local attended = ref.attention(ref.slice(heads, 1, 0, 1), ref.slice(heads, 1, 1, 1), ref.slice(heads, 1, 2, 1),
                                     { causal = true })
      x = ref.add(x, ref.linear(ref.reshape(ref.permute(attended, 1, 3, 2, 4), -1, WIDTH), t["mix" .. layer]))
      local wide = ref.linear(ref.rms_norm(x), t["widen" .. layer])
      local gated = ref.mul(ref.silu(ref.slice(wide, 2, 0, WIDTH)), ref.slice(wide, 2, WIDTH, WIDTH))
      x = ref.add(x, ref.linear(gated, t["narrow" .. layer]))
    end
    return { y = x }
  end,
}
