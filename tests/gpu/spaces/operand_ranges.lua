-- Input sets for the shipped GEMM tasks whose rows hold more range than fp16 does, or values at the ends of fp32's.

local LARGEST_FLOAT = 0x1.fffffep127

---A matrix of k columns, uniform within `bound` before `edit` has its say.
---@param k integer
---@param bound number
---@param edit fun(value: number, row: integer, column: integer): number
---@return table distribution
local function matrix(k, bound, edit)
  return values(function(index, random) return edit(bound * (2 * random() - 1), index // k, index % k) end)
end

---@param factor number
---@return fun(value: number, row: integer, column: integer): number
local function few_columns_times(factor)
  return function(value, _, column) return column % 64 == 5 and factor * value or value end
end

---@param k integer
---@param precision string
---@return table<string, table>
local function range_sets(k, precision)
  local wide, bound = precision == "fp16" and 1e3 or 1e10, 4 / math.sqrt(k)
  local sets = {
    x_outliers = { x = matrix(k, 2, few_columns_times(wide)), weight = matrix(k, bound, few_columns_times(1 / wide)) },
    weight_outliers = {
      x = matrix(k, 2, few_columns_times(1 / wide)), weight = matrix(k, bound, few_columns_times(wide)),
    },
    -- Only one tile has to be redone, and only one of its rows.
    one_ignored_outlier = {
      x = matrix(k, 2, function(value, row, column) return row == 70 and column == 5 and wide or value end),
      weight = matrix(k, bound, few_columns_times(0)),
    },
    one_unused_weight = {
      x = matrix(k, 2, few_columns_times(0)),
      weight = matrix(k, bound, function(value, row, column) return row == 130 and column == 5 and wide or value end),
    },
  }
  if precision ~= "fp16" then
    sets.huge_rows = { x = normal(0, 1e32), weight = normal(0, 1e-30) }
  end
  if precision == "fp32" then
    -- A mask's value, which rounds up to infinity in tf32.
    sets.largest_float = {
      x = matrix(k, 2, function(value, _, column) return column == 5 and -LARGEST_FLOAT or value end),
      weight = matrix(k, bound, few_columns_times(0)),
    }
  end
  return sets
end

---@param name string of a shipped task
---@return table task
return function(name)
  local shipped = require(name)
  shipped.name = name .. "_ranges"
  shipped.input_sets = function(s, precision) return range_sets(s.k, precision) end
  return shipped
end
