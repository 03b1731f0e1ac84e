-- The precision classes: which one a task's tensors imply, and the bound that each sets.
local elements = require "tuner.space.api.elements"

local precisions = {}

precisions.names = { "fp32", "tf32", "fp16", "fp64", "bf16" }

-- About 80 roundings' worth in fp32 and fp64, and 4 in the narrow classes.
local TOLERANCE = { fp64 = 1e-14, fp32 = 5e-6, tf32 = 2e-3, fp16 = 2e-3, bf16 = 1.6e-2 }

---The floating-point outputs decide, or where there are none the inputs. Tensors of f16 stay in fp32, since the class
---fp16 would accept four times their own rounding.
---@param tensors Buffer[]
---@return string
function precisions.of_tensors(tensors)
  local written, read = {}, {}
  for _, tensor in ipairs(tensors) do
    if elements.is_float(tensor.type) then
      (tensor.role == "input" and read or written)[tensor.type] = true
    end
  end
  local types = next(written) and written or read
  return types.f64 and "fp64" or types.bf16 and "bf16" or "fp32"
end

---The relative error that is accepted however well a plain evaluation does, besides an output's own rounding. Tensors
---that are bf16 already leave a kernel nothing to round but its intermediate values, and a plain evaluation has those.
---@param precision string
---@param tensors Buffer[]
---@return number
function precisions.tolerance(precision, tensors)
  return TOLERANCE[precision == "bf16" and precisions.of_tensors(tensors) == "bf16" and "fp32" or precision]
end

return precisions
