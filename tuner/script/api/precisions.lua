-- The precision classes: which one a task's tensors imply, and the bound that each sets.
local elements = require "tuner.script.api.elements"

local precisions = {}

precisions.names = { "fp32", "tf32", "fp16", "fp64", "bf16" }

-- About 80 roundings' worth in fp32 and fp64, and 4 in the narrow classes.
local TOLERANCE = { fp64 = 1e-14, fp32 = 5e-6, tf32 = 2e-3, fp16 = 2e-3, bf16 = 1.6e-2 }
-- The most that one rounding changes a value by, relative to its size.
local UNIT = { fp64 = 2 ^ -53, fp32 = 2 ^ -24, tf32 = 2 ^ -11, fp16 = 2 ^ -11, bf16 = 2 ^ -8 }
local OUTPUT_ROUNDING = { f32 = UNIT.fp32, f16 = UNIT.fp16, bf16 = UNIT.bf16, f8e4m3 = 2 ^ -4, f8e5m2 = 2 ^ -3 }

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

---Sets what a problem and its outputs are held to. Outputs that are bf16 already leave a kernel nothing to round but
---its intermediate values, which a plain evaluation rounds too, so their class adds nothing to the bound. Beside an f64
---output, a narrower one may have had fp32 arithmetic.
---@param problem table encoded
---@param precision string
---@param tensors Buffer[]
---@param tolerance number? the script's own
function precisions.bound(problem, precision, tensors, tolerance)
  local own = precisions.of_tensors(tensors)
  problem.tolerance = tolerance or TOLERANCE[precision == "bf16" and own == "bf16" and "fp32" or precision]
  problem.stored_type = ({ fp64 = "f64", fp16 = "f16", bf16 = "bf16" })[precision] or "f32"
  problem.operand_unit = UNIT[precision]
  for i, tensor in ipairs(tensors) do
    if tensor.role ~= "input" then
      local is_beside = precision == "fp64" and own == "fp64" and tensor.type ~= "f64"
      local encoded, class = problem.tensors[i], is_beside and "fp32" or precision
      encoded.unit = class == "fp64" and UNIT.fp64 or UNIT.fp32
      encoded.bound = is_beside and not tolerance and TOLERANCE.fp32 or problem.tolerance
      if tensor.allowance then
        encoded.absolute_allowance, encoded.relative_allowance = tensor.allowance.absolute, tensor.allowance.relative
      end
      if tensor.type ~= "f32" or class == "fp64" then
        encoded.bound = encoded.bound + (OUTPUT_ROUNDING[tensor.type] or 0)
      end
      if tensor.type == "f16" and problem.stored_type == "f32" then
        problem.stored_type, problem.operand_unit = "f16", UNIT.fp16
      end
    end
  end
end

return precisions
