-- The element type of each node. Operators work on real numbers and never round to it: it says which arithmetic holds
-- the values well enough. Besides the tensors' types there is "real", for fractions made of integers and Lua numbers.
-- Like an integer, it yields to any floating-point type that it meets.
local types = {}

local RANKS = { bool = 1, real = 3, f8e4m3 = 3.5, f8e5m2 = 3.5, f16 = 4, bf16 = 4, f32 = 5, f64 = 6 }
local INTEGER_RANK = 2

---@param names string
---@return table<string, boolean>
local function set_of(names)
  local set = {}
  for name in names:gmatch("%S+") do set[name] = true end
  return set
end

-- Formulas and reductions, by what they make of their operands.
types.TESTS = set_of "eq ne lt le gt ge isnan isinf logical_not logical_and logical_or logical_xor"
types.ROUNDINGS = set_of "floor ceil trunc round sign"
local SELECTIONS = set_of "maximum minimum max min abs relu where key finite_or_zero"
local SHORT_INTEGERS = set_of "bool i8 u8 i16 u16"
local WHOLE = set_of "add sub mul neg fmod remainder sum prod"

---@param type string
---@return boolean
function types.is_float(type)
  return (RANKS[type] or INTEGER_RANK) > RANKS.real
end

---@param type string
---@return boolean
function types.is_integer(type)
  return (RANKS[type] or INTEGER_RANK) <= INTEGER_RANK
end

---Whether arithmetic on the type takes float64, which keeps integers exact up to 2^53.
---@param type string
---@return boolean
function types.is_wide(type)
  return type == "f64" or not SHORT_INTEGERS[type] and not types.is_float(type)
end

---The type that holds all of these nodes' values.
---@param nodes Node[]
---@return string
function types.common(nodes)
  local common = "bool"
  for _, node in ipairs(nodes) do
    local have, other = RANKS[common] or INTEGER_RANK, RANKS[node.type] or INTEGER_RANK
    if other > have then
      common = node.type
    elseif other == have and node.type ~= common then
      common = have == INTEGER_RANK and "i64" or "f32"
    end
  end
  return common
end

---@param op string
---@param inputs Node[]
---@param attributes table<string, any>
---@return string
function types.of(op, inputs, attributes)
  local name = attributes.formula or attributes.kind
  if name == "rounded" then return inputs[1].type end
  if attributes.type then return attributes.type end
  if op == "constant" then return math.tointeger(attributes.value) and "i64" or "real" end
  if op == "arange" or op == "merge" then return "i64" end
  if op == "gather" then return inputs[1].type end
  if types.TESTS[name] then return "bool" end
  local common = types.common(op == "scatter" and { inputs[1], inputs[3] } or inputs)
  if types.is_float(common) then return common end
  if types.ROUNDINGS[name] then return "i64" end
  if WHOLE[name] or op == "matmul" or op == "conv" then return common == "real" and common or "i64" end
  local pads_a_fraction = attributes.value and attributes.value % 1 > 0
  local makes_fractions = name and not SELECTIONS[name] or op == "solve" or op == "recurrence"
  return (makes_fractions or pads_a_fraction) and "real" or common
end

return types
