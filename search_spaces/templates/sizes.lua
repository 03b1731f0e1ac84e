-- Arithmetic on the sizes of tiles. The globals check their arguments, which would be most of the cost of ranking.
local sizes = {}

---@param dividend integer
---@param divisor integer
---@return integer
local function ceil_div(dividend, divisor)
  return (dividend + divisor - 1) // divisor
end
sizes.ceil_div = ceil_div

---The least multiple of `unit` that cuts `whole` into no more pieces than `most` does.
---@param whole integer
---@param most integer
---@param unit integer
---@return integer
function sizes.evened(whole, most, unit)
  return ceil_div(ceil_div(whole, ceil_div(whole, most)), unit) * unit
end

return sizes
