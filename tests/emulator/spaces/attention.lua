-- Attention whose heads are interleaved in memory, as a projection leaves them, and share their keys and values.
-- With `turned`, the values lie transposed. `spelled` writes it as products, and from 2 on the softmax too;
-- `scaled` then scales the queries, and `tempered` the scores of each head.
local TYPES = { "bf16", "f16", "f32" }
local SELECTS, IS_ADDED, SELECTS_KEYS, WINDOW, ADDED_WINDOW, CAPPED, FILLED = 1, 2, 3, 4, 5, 6, 7

---Hides whole tiles, and all keys from the first three queries unless `spelled`.
local function window(s, seen, hidden)
  return values(function(i)
    local ahead = i // s.keys % s.queries - i % s.keys - (s.spelled > 0 and 0 or 3)
    return ahead >= 0 and ahead < math.max(20, s.queries - s.keys + 1) and seen or hidden
  end)
end

local function mask_of(s, type)
  if s.mask == SELECTS or s.mask == FILLED then return input("bool", s.batch, 1, s.queries, s.keys) end
  if s.mask == IS_ADDED or s.mask == CAPPED then return input(type, s.batch, 1, s.queries, s.keys) end
  if s.mask == SELECTS_KEYS then
    return input("bool", s.batch, 1, 1, s.keys):promised(values(function(i) return i % 97 < 70 and 1 or 0 end))
  end
  return s.mask >= WINDOW and input("bool", s.queries, s.keys):promised(window(s, 1, 0)) or nil
end

local function spelled_out(q, k, v, mask, temperature, s)
  local function repeated(x) return ref.expand(x, s.batch, 2, s.keys, x.shape[4]) end
  local scores = s.scaled > 0 and ref.matmul(ref.scale(q, 0.2), ref.transpose(repeated(k))) or
    ref.div(ref.matmul(q, ref.transpose(repeated(k))), 5)
  if temperature then scores = ref.mul(scores, temperature) end
  if s.mask == CAPPED then scores = ref.scale(ref.tanh(ref.div(scores, 3)), 3) end
  if mask then
    scores = mask.type ~= "bool" and ref.add(scores, mask) or
      ref.where(ref.eq(mask, 0), s.mask == FILLED and -1e4 or -math.huge, scores)
  end
  local powers = ref.exp(ref.sub(scores, ref.max(scores, -1)))
  local weights = s.spelled > 1 and ref.div(powers, ref.sum(powers, -1)) or ref.softmax(ref.cast(scores, "f32"), -1)
  return ref.matmul(ref.cast(weights, TYPES[s.type]), repeated(v))
end

return task {
  name = "attention",
  shapes = { tiny = { queries = 70, keys = 83 } },
  shape_defaults = { batch = 2, width = 32, value_width = 48, causal = 0, mask = 0, turned = 0, type = 1, spelled = 0,
                     scaled = 0, tempered = 0 },
  tensors = function(s)
    local type = TYPES[s.type]
    return { q = input(type, s.batch, s.queries, 2, s.width), k = input(type, s.batch, s.keys, 1, s.width),
             v = s.turned > 0 and input(type, s.batch, 1, s.value_width, s.keys) or
               input(type, s.batch, 1, s.keys, s.value_width),
             temperature = s.tempered > 0 and input(type, 2, 1, 1):weight() or nil,
             mask = mask_of(s, type), y = output(type, s.batch, s.queries, 2, s.value_width) }
  end,
  reference = function(t, s)
    local q, k = ref.permute(t.q, 1, 3, 2, 4), ref.permute(t.k, 1, 3, 2, 4)
    local v = s.turned > 0 and ref.transpose(t.v) or t.v
    local mask = s.mask == ADDED_WINDOW and ref.where(t.mask, 0, -math.huge) or s.mask > 0 and t.mask or nil
    local y = s.spelled > 0 and spelled_out(q, k, v, mask, s.tempered > 0 and t.temperature, s) or
      ref.attention(q, k, v, { causal = s.causal > 0, mask = mask })
    return { y = ref.permute(ref.scale(y, 2), 1, 3, 2, 4) }
  end,
  baseline = false,
}
