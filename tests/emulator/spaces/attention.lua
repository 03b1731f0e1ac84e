-- Attention whose heads are interleaved in memory, as a projection leaves them. `mask` is 1 for one that selects and
-- 2 for one that is added; with `turned`, the values lie transposed.
return task {
  name = "attention",
  shapes = { tiny = { queries = 70, keys = 83 } },
  shape_defaults = { width = 32, causal = 0, mask = 0, turned = 0, half = 0 },
  tensors = function(s)
    local type = s.half > 0 and "f16" or "bf16"
    return { q = input(type, 2, s.queries, 2, s.width), k = input(type, 2, s.keys, 1, s.width),
             v = s.turned > 0 and input(type, 2, 1, 48, s.keys) or input(type, 2, 1, s.keys, 48),
             mask = s.mask > 0 and input(s.mask == 1 and "bool" or type, 2, 1, s.queries, s.keys) or nil,
             y = output(type, 2, s.queries, 2, 48) }
  end,
  reference = function(t, s)
    local y = ref.attention(ref.permute(t.q, 1, 3, 2, 4), ref.permute(t.k, 1, 3, 2, 4),
                            s.turned > 0 and ref.transpose(t.v) or t.v,
                            { causal = s.causal > 0, mask = s.mask > 0 and t.mask or nil })
    return { y = ref.permute(ref.scale(y, 2), 1, 3, 2, 4) }
  end,
  baseline = false,
}
