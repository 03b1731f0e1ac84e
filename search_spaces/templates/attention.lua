-- Attention in f16 or bf16 on mma.sync, without storing the scores. Any other is left to its definition.
local WIDEST, LOG2_E, SMALL_BLOCK = 256, 1 / math.log(2), 128
-- A thread's scores and sums; more would spill.
local MOST_FLOATS = 192

---@param node Node
---@param context table
---@return Match?
local function match(node, context)
  if node.op ~= "attention" then return nil end
  local q, k, v = table.unpack(node.inputs)
  local type, width, value_width, queries = q.type, q.shape[#q.shape], v.shape[#v.shape], q.shape[#q.shape - 1]
  local is_served = type == "f16" and context.precision ~= "fp64" or
    type == "bf16" and context.precision == "bf16" and context.device.arch >= 80
  if not is_served or k.type ~= type or v.type ~= type or node.attributes.scale <= 0 or
    context.arithmetic(node) ~= "f32" or (width | value_width) % 16 > 0 or math.max(width, value_width) > WIDEST then
    return nil
  end
  return { sizes = { matrices = node.count // (queries * value_width), queries = queries, keys = k.shape[#k.shape - 1],
                     width = width, value_width = value_width }, fuses_after = true }
end

---@param region Region
---@return integer
local function heads_of(region)
  return region.anchor.shape[#region.anchor.shape - 2] or 1
end

---An operand with a matrix for each of the result's.
---@param region Region
---@param x Node
---@return Node
local function for_each_head(region, x)
  local rank, shape = #x.shape, region.anchor.shape
  local own = x.shape[rank - 2] or 1
  local apart, all = { table.unpack(x.shape, 1, rank - 3) }, { table.unpack(shape, 1, #shape - 3) }
  table.move({ own, 1, x.shape[rank - 1], x.shape[rank] }, 1, 4, #apart + 1, apart)
  table.move({ own, heads_of(region) // own, x.shape[rank - 1], x.shape[rank] }, 1, 4, #all + 1, all)
  return ref.expand(ref.reshape(x, apart), all)
end

---The arguments of MATRICES, if the operand's rows can be copied from where they lie.
---@param region Region
---@param x Node
---@return any[]?
local function in_place(region, x)
  local heads, rows, columns, all = heads_of(region), x.shape[#x.shape - 1], x.shape[#x.shape], for_each_head(region, x)
  for group = 1, heads do
    local view = heads % group == 0 and region:view(ref.reshape(all, -1, heads // group, group, rows, columns))
    local strides = view and view.type == x.type and view.strides
    if strides and strides[5] == 1 and (view.offset | strides[1] | strides[2] | strides[3] | strides[4]) % 8 == 0 then
      return { view.address, group, i64(strides[1]), i64(strides[2]), i64(strides[3]), i64(strides[4]) }
    end
  end
end

---@param region Region
---@param x Node
---@param defines table
---@param device table
---@return any[] arguments, Step
local function packed(region, x, defines, device)
  local code, all = region:functors(), for_each_head(region, x)
  local copy, columns = scratch(x.type, all.count), x.shape[#x.shape]
  local matrix = x.shape[#x.shape - 1] * columns
  code:load("load", all, { shape = { all.count }, width = 8 })
  return { copy, 1, i64(heads_of(region) * matrix), i64(matrix), i64(0), i64(columns) }, launch {
    code = code:source "templates/attention/pack.cuh", kernel = "attention_pack", block = SMALL_BLOCK,
    grid = ceil_div(all.count // 8, SMALL_BLOCK), dependent = device.arch >= 90, defines = defines,
    args = { copy, i64(all.count // 8), table.unpack(region.arguments) },
  }
end

---@param p table<string, any>
---@param s table<string, integer>
---@param region Region
---@param device table
---@return Step[]
local function plan(p, s, region, device)
  local anchor, mask, code, steps, args = region.anchor, region.operands[4], region:functors(), {}, {}
  local kind, mask_width = not mask and 0 or mask.type == "bool" and 1 or 2, 2 - s.keys % 2
  local common = { OPERAND = region.operands[1].type == "f16" and "Operand::fp16" or "Operand::bf16",
                   EXPONENT = LOG2_E * (kind == 2 and 1 or anchor.attributes.scale) }
  for i = 1, 3 do
    local matrices = in_place(region, region.operands[i])
    if not matrices then matrices, steps[#steps + 1] = packed(region, region.operands[i], common, device) end
    table.move(matrices, 1, #matrices, #args + 1, args)
  end
  if mask then
    local scores = { table.unpack(anchor.shape) }
    scores[#scores] = s.keys
    code:load("load_mask", ref.expand(mask, scores), { shape = { s.matrices, s.queries, s.keys }, width = mask_width })
  end
  local results, rows = { shape = { s.matrices, s.queries, s.value_width }, width = 2 }, s.matrices * s.queries
  code:epilogue("finish", results)
  code:store("store", results)
  local source = code:source "templates/attention/flash.cuh"
  local partials = p.splits > 1 and scratch("f32", rows, p.splits, s.value_width + 2) or nullptr
  local defines = {
    OPERAND = common.OPERAND, EXPONENT = common.EXPONENT, SCALE = anchor.attributes.scale, WIDTH = s.width,
    VALUE_WIDTH = s.value_width, WARPS = p.warps, BANDS = p.bands, KEYS = p.step_keys, SPLITS = p.splits,
    CAUSAL = anchor.attributes.causal, MASK = kind, MASK_WIDTH = mask_width,
  }
  for _, list in ipairs { { heads_of(region), s.queries, s.keys, partials }, region.arguments } do
    table.move(list, 1, #list, #args + 1, args)
  end
  steps[#steps + 1] = launch {
    code = source, kernel = "attention", grid = { p.blocks, p.splits }, block = 32 * p.warps,
    shared_bytes = p.shared_bytes, dependent = device.arch >= 90, defines = defines, args = args,
  }
  steps[#steps + 1] = p.splits > 1 and launch {
    code = source, kernel = "attention_join", grid = ceil_div(rows * s.value_width // 2, SMALL_BLOCK),
    block = SMALL_BLOCK, dependent = device.arch >= 90, defines = defines,
    args = { partials, i64(rows), s.queries, table.unpack(region.arguments) },
  } or nil
  return steps
end

---With as many splits as fill the GPU.
---@param s table<string, integer>
---@param device table
---@param warps integer at most
---@param bands integer at most
---@param step_keys integer at most
---@return table
local function fitted(s, device, warps, bands, step_keys)
  local function blocks() return s.matrices * ceil_div(s.queries, 16 * warps * bands) end
  if blocks() < 2 * device.sm_count or s.value_width > 128 or s.queries <= 16 * warps then bands = 1 end
  while warps > 2 and s.queries <= 8 * warps do warps = warps // 2 end
  local row_bytes, splits = 2 * (s.width + s.value_width + 16), 1
  while step_keys > 16 and (2 * step_keys + 8 * warps * bands) * row_bytes > device.max_shared_bytes do
    step_keys = step_keys // 2
  end
  while splits < 32 and 2 * splits * blocks() <= device.sm_count and 2 * splits * step_keys <= s.keys do
    splits = 2 * splits
  end
  return { warps = warps, bands = bands, step_keys = step_keys, splits = splits }
end

local flash = {
  params = { warps = { 1, 2, 4, 8 }, bands = { 1, 2 }, step_keys = { 16, 32, 64, 128 },
             splits = { 1, 2, 4, 8, 16, 32 } },
  derived = {
    blocks = function(warps, bands, matrices, queries) return matrices * ceil_div(queries, 16 * warps * bands) end,
    shared_bytes = function(warps, bands, step_keys, width, value_width)
      return 2 * (16 * warps * bands * (width + 8) + 2 * step_keys * (width + value_width + 16))
    end,
  },
  constraints = {
    fits_registers = function(bands, step_keys, value_width)
      return bands * (step_keys + value_width) // 2 <= MOST_FLOATS
    end,
    fits_shared_memory = function(shared_bytes, device) return shared_bytes <= device.max_shared_bytes end,
    has_queries = function(warps, bands, queries) return warps <= 4 and bands == 1 or queries > 8 * warps * bands end,
    splits_fill_idle_sms = function(splits, blocks, step_keys, keys, device)
      return splits == 1 or splits * blocks <= 4 * device.sm_count and splits * step_keys <= keys
    end,
  },
  default = function(s, device) return fitted(s, device, 4, 2, s.value_width > 64 and 32 or 64) end,
  hints = function(s, device)
    return { fitted(s, device, 4, 1, 64), fitted(s, device, 8, 1, 64), fitted(s, device, 4, 2, 64) }
  end,
  plan = plan,
}

---@param s table<string, integer>
---@param region Region
---@return table
local function work(_, s, region)
  local square = math.min(s.queries, s.keys)
  local scores = region.anchor.attributes.causal and square * (square + 1) // 2 + (s.queries - square) * s.keys or
    s.queries * s.keys
  return { bytes = s.keys > s.queries and region.anchor.attributes.causal and region.output.bytes or region.bytes,
           flops = 2.0 * s.matrices * scores * (s.width + s.value_width), unit = "fp16" }
end

return { dimensions = { "matrices", "queries", "keys", "width", "value_width" }, match = match, work = work,
         families = { flash = flash } }
