-- Products of matrices, in any layout and batched.
local product = require "templates.matmul.product"

local LEAST_K = 8 -- a shorter sum is part of an expression
local UNROLLED_K, LEAST_SKINNY_VALUES = 16, 1024

---@type OperandsOf
local function operands_of(region)
  local s = region.match.sizes
  return ref.reshape(region.operands[1], s.batch, s.m, s.k),
         ref.transpose(ref.reshape(region.operands[2], s.batch, s.k, s.n))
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

local operands = product.described_by(operands_of)

return {
  dimensions = product.DIMENSIONS,
  match = function(node, context)
    if node.op ~= "matmul" or not product.is_in_floats(node, context) then return nil end
    local a, b = node.inputs[1], node.inputs[2]
    local m, n, k = node.shape[#node.shape - 1], node.shape[#node.shape], a.shape[#a.shape]
    local sizes = { batch = node.count // (m * n), m = m, n = n, k = k }
    if k < LEAST_K or is_tiny(m, n, k) or not product.fits_indices(sizes) then return nil end
    -- The few rows of a skinny product are read again by every block, so they are stored unless that costs more.
    return { sizes = sizes, fuses_after = true,
             fuses_before = math.min(m, n) > product.MOST_FEW or is_computed(m > n and a or b) }
  end,
  families = {
    hopper = require("templates.matmul.hopper")(operands),
    mma = require("templates.matmul.mma")(operands),
    simt = require("templates.matmul.simt").family(operands),
    skinny = require("templates.matmul.skinny")(operands),
  },
}
