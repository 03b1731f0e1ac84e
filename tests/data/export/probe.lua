-- Uses every kind of step and argument. The two families differ in their launches' attributes.

---@param p table
---@param s table
---@param t table
---@return table
local function plan(p, s, t)
  local flags, partial, wide = scratch("u8", s.n), scratch("f32", s.n, 16), scratch("f64", 3)
  return {
    fill { buffer = flags, value = 255 },
    fill { buffer = scratch("f16", 2), value = 1 },
    fill { buffer = partial, value = 1, count = s.n },
    fill { buffer = wide, value = 1 },
    copy { from = t.x, to = t.y },
    launch {
      source = "probe.cu", kernel = "first", grid = { 2, ceil_div(s.n, p.block) }, block = p.block, dependent = true,
      shared_bytes = 4 * math.max(s.n, 16), defines = { BLOCK = p.block }, constants = { ["data::table"] = t.table },
      args = { t.x, partial:at(s.n), (3 - s.n) // 2, i64(s.n * s.scale), 0.5 },
    },
    launch {
      source = "probe.cu", kernel = "second", grid = 16, block = 32, cluster = p.block == 128 and 16 or 2,
      dependent = true, cooperative = p.block == 64, prefers_shared = p.block == 128, defines = { BLOCK = p.block },
      args = { tensor_map { buffer = partial, type = "tf32", dims = { 16, s.n }, box = { 16, 8 }, swizzle = 64 }, t.y,
               nullptr, { s.n, tensor_map { buffer = t.x, dims = { 4, 1 }, box = { 4, 1 } } } },
    },
  }
end

return task {
  name = "probe",
  shapes = { small = { n = 1000, scale = 1 } },
  tensors = function(s) return { x = input("f32", s.n), table = input("f32", 4), y = output("f32", s.n) } end,
  reference = function(t) return { y = ref.relu(t.x) } end,
  baseline = false,
  families = {
    tuned = { params = { block = { 128 } }, plan = plan },
    general = {
      params = { block = { 64 } },
      constraints = { even_or_short = function(n) return n % 2 == 0 or n < 10 end },
      plan = plan,
    },
  },
  general = { family = "general" },
}
