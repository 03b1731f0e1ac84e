-- Products of matrices, in any layout and batched.
local pattern = require "templates.matmul.pattern"
local pingpong = require "templates.matmul.pingpong"
local product = require "templates.matmul.product"
local reducing = require "templates.matmul.reducing"
local streams = require "templates.matmul.streams"

local LEAST_K = 8 -- a shorter sum is part of an expression
local UNROLLED_K, LEAST_SKINNY_VALUES = 16, 1024
local MOST_REPEATED_VALUES = 8192 -- of an operand that every block computes

---@type OperandsOf
local function operands_of(region)
  local s = region.match.sizes
  local nodes = { ref.reshape(region.operands[1], s.batch, s.m, s.k) }
  for i, weight in ipairs(product.weights_of(region)) do
    nodes[i + 1] = ref.transpose(ref.reshape(weight, s.batch, s.k, -1))
  end
  return table.unpack(nodes)
end

---@param node Node
---@return boolean
local function is_computed(node)
  while node.op == "reshape" or node.op == "permute" or node.op == "expand" do node = node.inputs[1] end
  return node.op == "map"
end

---Whether a skinny product is better run as a sum of products: it is unrolled, or would leave most of a block idle.
---@param m integer
---@param n integer
---@param k integer
---@return boolean
local function is_tiny(m, n, k)
  return math.min(m, n) < product.MOST_FEW and (k <= UNROLLED_K or math.max(m, n) * k < LEAST_SKINNY_VALUES)
end

---A linear layer, as far as `streams` or the pingpong core can take it whole.
---@param node Node the product
---@param s Values
---@param gate Gate?
---@param context table
---@return table?
local function match_layer(node, s, gate, context)
  local weights = pattern.weights(node)
  if not weights then return nil end
  if gate then weights.granule = math.min(weights.granule, s.n & -s.n) end
  local is_joint, has_few_rows = gate or #weights.nodes > 1, streams.can_take(s, weights, node.type, context.device)
  if not (has_few_rows or is_joint and pingpong.can_join(weights, node.type, context.device)) then return nil end
  local norm = has_few_rows and pattern.norm(node.inputs[1], context)
  local match = {
    sizes = s, product = node, weight_count = #weights.nodes, granule = weights.granule, streams = has_few_rows,
    is_layer = (is_joint or norm) and true or nil, fuses_after = true,
    fuses_before = (is_joint or norm) and true or s.m * s.k <= MOST_REPEATED_VALUES,
    operands = product.joined({ norm and norm.held or node.inputs[1] }, weights.nodes, norm and norm.others or {},
                              gate and gate.others or {}),
  }
  if gate then match.halved, match.first, match.second = gate.halved, gate.first, gate.second end
  if norm then match.normalised, match.epsilon, match.centres = norm.normalised, norm.epsilon, norm.centres end
  return match
end

---@param node Node
---@param context table
---@return Values? sizes if it is a product that the template takes
local function sizes_of(node, context)
  if node.op ~= "matmul" or not product.is_in_floats(node, context) then return nil end
  local a, m, n = node.inputs[1], node.shape[#node.shape - 1], node.shape[#node.shape]
  local sizes = { batch = node.count // (m * n), m = m, n = n, k = a.shape[#a.shape] }
  return sizes.k >= LEAST_K and not is_tiny(m, n, sizes.k) and product.fits_indices(sizes) and sizes or nil
end

---@param anchor Node
---@param context table
---@return table?
local function match(anchor, context)
  local gate = anchor.op == "map" and product.is_in_floats(anchor, context) and pattern.gate(anchor, context) or nil
  local node = gate and gate.product or anchor
  local sizes = sizes_of(node, context)
  if not sizes then return reducing.match(anchor, context, sizes_of) end
  local a, b, m, n = node.inputs[1], node.inputs[2], sizes.m, sizes.n
  sizes.n = gate and n // 2 or n
  local layer = match_layer(node, sizes, gate, context)
  if layer or gate then return layer end
  -- The few rows of a skinny product are read again by every block, so they are stored unless that costs more.
  return { sizes = sizes, fuses_after = true,
           fuses_before = math.min(m, n) > product.MOST_FEW or is_computed(m > n and a or b) }
end

local operands = product.described_by(operands_of)

return {
  dimensions = product.DIMENSIONS,
  match = match,
  families = {
    hopper = require("templates.matmul.hopper")(operands),
    mma = require("templates.matmul.mma")(operands),
    simt = require("templates.matmul.simt").family(operands),
    skinny = require("templates.matmul.skinny")(operands),
    streams = streams.family,
  },
  default_family = "streams",
}
