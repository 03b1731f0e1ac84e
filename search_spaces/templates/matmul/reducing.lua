-- Recognises a pool, statistic or norm along the rows or columns of a product, and decides whether the product's region
-- goes on through it (see lines.lua). It does where that spares a good share of the time.
local product = require "templates.matmul.product"
local statistics = require "templates.statistics"

local reducing = {}

local LEAST_SIDE, LEAST_SUMS_PER_SM = 17, 4096 -- a smaller product needs its slices, or another family
local LEAST_PART, LONGEST_NORM = 16, 256
local BYTES_PER_SM_US, FLOPS_PER_SM_US, LAUNCH_US = 27e3, 4.5e6, 2
local LEAST_GAIN, SWAPPED_LOSS = 0.1, 0.1 -- as shares of the product's time
local PACKING_BYTES = 6 -- for each fp32 value of the operand that cannot pass through registers

---@param windows Node
---@param context table
---@return table<string, integer>? the lines of a pool whose windows tile one dimension
local function pooled_lines(windows, context)
  local geometry, x, sizes = windows.attributes, windows.inputs[1], nil
  if geometry.dilation or context.uses(windows) > 1 or windows.count ~= x.count then return nil end
  for i, size in ipairs(geometry.size) do
    if geometry.padding[i] > 0 or geometry.stride[i] ~= size or size > 1 and sizes then return nil end
    sizes = size > 1 and statistics.sizes(x.shape, i + 2) or sizes
  end
  return sizes and { length = windows.shape[#windows.shape], inner = sizes.inner }
end

---@param node Node
---@param context table
---@return Lines? all but where they lie in a product
---@return table<string, integer>? sizes their `length`, and the `inner` distance between their terms
local function lines_of(node, context)
  local x, form, state = node.inputs[1], statistics.form_of(node)
  if form then
    return { terms = x, form = form, state = state, divisor = 1 }, statistics.sizes(x.shape, node.attributes.dim or 2)
  end
  local keeps_terms = node.op == "with_moments"
  local statistic = keeps_terms and node.definition.inputs[2].inputs[1] or node
  local found, with_mean = statistics.of(statistic), statistic.op == "moments"
  -- Which of two close sums wins is up to their rounding, so a region with an argmax could not be validated.
  if not found or found.operand ~= statistic.inputs[1] or node.op:find "^arg" then return nil end
  if with_mean and x.shape[3] > 1 then return nil end
  local is_pool = x.op == "windows" and node.attributes.dim == #x.shape
  return { terms = is_pool and x.inputs[1] or x, state = found.state, state_terms = found.state_terms,
           divisor = found.divisor, with_mean = with_mean, keeps_terms = keeps_terms },
         is_pool and pooled_lines(x, context) or not is_pool and found.sizes or nil
end

---Finds where the lines lie in the product, and cuts them into parts.
---@param it Lines
---@param sizes table<string, integer>
---@param s Values
---@param type string the product's
---@return boolean
local function place(it, sizes, s, type)
  local length, is_down = sizes.length, sizes.inner > 1
  local columns, part = is_down and s.m or s.n, length & -length
  if length == 1 or columns % length > 0 or is_down and sizes.inner ~= s.n then return false end
  while length == columns and part < length do part = 2 * part end
  it.length, it.is_down = length, is_down
  it.part = math.min(part, it.form and type ~= "f32" and LONGEST_NORM or product.REDONE_COLUMNS)
  return it.part >= length or not it.form and it.part >= LEAST_PART
end

---@param it Lines
---@param s Values
---@param type string
---@param context table
---@return number? the traffic that takes as long as the region, if it is worth having
local function cost_bytes(it, s, type, context)
  local bytes, sm_count = product.bytes_of(type), context.device.sm_count
  local products = type == "f32" and context.precision == "fp32" and 3 or 1
  local own = math.max(2 * products * it.terms.count * s.k / FLOPS_PER_SM_US * BYTES_PER_SM_US,
                       s.batch * (s.m + s.n) * s.k * bytes)
  local passes = it.keeps_terms and 1 or it.form and 2 or 2 - 2 / it.length
  local more_packed = math.max(0, it.is_down and s.m - s.n or s.n - s.m) * s.batch * s.k
  local lost = type == "f32" and PACKING_BYTES * more_packed or it.is_down and SWAPPED_LOSS * own or 0
  return passes * it.terms.count * bytes - lost >= LEAST_GAIN * own and
    own + lost + it.terms.count * bytes // 2 + 3 * LAUNCH_US * BYTES_PER_SM_US * sm_count or nil
end

---Whether something that is computed is broadcast to the product. It is then better stored.
---@param sides Node[]
---@param given Node
---@return boolean
local function repeats_work(sides, given)
  for _, side in ipairs(sides) do
    local node = side
    while node.op == "reshape" or node.op == "permute" or node.op == "expand" do node = node.inputs[1] end
    if node.count < given.count and node.inputs[1] then return true end
  end
  return false
end

---@param node Node
---@param context table
---@param sizes_of fun(node: Node, context: table): Values? of a product that the template takes
---@return Match?
function reducing.match(node, context, sizes_of)
  if context.device.arch ~= 90 or context.is_literal then return nil end
  local it, sizes = lines_of(node, context)
  if not (it and sizes and product.is_in_floats(it.terms, context)) then return nil end
  for _, given in ipairs(statistics.sources_of(it.terms)) do
    local s = sizes_of(given, context)
    local is_large = s and math.min(s.m, s.n) >= LEAST_SIDE and not product.are_many_small(s, context.device) and
      given.count >= LEAST_SUMS_PER_SM * context.device.sm_count
    local cost = s and is_large and place(it, sizes, s, given.type) and cost_bytes(it, s, given.type, context)
    local sides = cost and select(2, statistics.between(it.terms, given, context))
    if sides then
      return { sizes = s, anchor = given, lines = it, operands = product.joined(given.inputs, sides), cost_bytes = cost,
               fuses_before = not repeats_work(sides, given), fuses_after = not it.keeps_terms }
    end
  end
end

return reducing
