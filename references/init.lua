-- The `ref` operators, and the plans made from a graph of them: the float64 reference, and the library baselines.
local Lowering = require "references.lowering"
local check = require "tuner.base.check"
local graph = require "tuner.graph.graph"
local rewrite = require "tuner.graph.rewrite"
local rounding = require "tuner.graph.rounding"
local traits = require "tuner.graph.traits"

local references = { operators = {}, is_value = graph.is_value, identity = graph.identity, traits = traits.of }

for _, module in ipairs { "tuner.graph.operators", "tuner.graph.layers" } do
  for name, operator in pairs((require(module))) do references.operators[name] = operator end
end
setmetatable(references.operators, {
  __index = function(operators, name) check.unknown(name, operators, "operator") end,
})

-- Each baseline is compiled, validated and timed in every run.
local BASELINE_LIMIT = 4
-- float32 cannot hold these.
local WIDE_TYPES = { f64 = true, i32 = true, u32 = true, i64 = true, u64 = true }
local EPILOGUES = { { "bias", "bias" }, { "residual", "residual" }, { "relu", "ReLU" }, { "gelu", "tanh GELU" } }

---@param outputs Output[]
---@param device { sm_count: integer }
---@param place table the buffer that tells its kernels how to round
---@return table[] steps that write each output tensor's `expected`
function references.reference_steps(outputs, device, place)
  local tensors, roots = graph.roots(outputs)
  local targets, method = {}, { math = "fp64", rounding = place }
  for i, tensor in ipairs(tensors) do targets[i] = tensor.expected end
  return Lowering.run(rounding.mark(rewrite.apply(roots, method)), targets, method, device)
end

---The methods worth timing in a class, the most promising first. Many are the same for any one graph.
---@param precision string a class
---@param convolves boolean
---@return Method[]
local function methods_for(precision, convolves)
  local methods, fusing = {}, precision ~= "fp64"
  local function offer(math, method)
    method.math = math
    if method.matmul_epilogues == nil then method.matmul_epilogues = fusing end
    methods[#methods + 1] = method
  end
  for _, math in ipairs((precision == "fp16" or precision == "bf16") and { precision, "tf32" } or { precision }) do
    offer(math, { conv_epilogues = fusing })
    offer(math, { channels_last = fusing })
    if math ~= "fp64" and math ~= "fp32" then offer(math, { channels_last = true, tanh_gelu = true }) end
  end
  offer(precision, {})
  if convolves then
    offer(precision, { conv_epilogues = fusing, channels_last = fusing })
  else
    offer(precision, { library_norm = true })
    offer(precision, { matmul_epilogues = false })
  end
  return methods
end

---Names all that the method changes in this graph, so equal labels mean equal plans.
---@param roots Node[] rewritten
---@param method Method
---@return string
local function label_of(roots, method)
  local has = {}
  for _, node in ipairs(graph.order(roots)) do
    has[node.op] = has[node.op] or {}
    for _, part in ipairs { "bias", "residual" } do has[node.op][part] = has[node.op][part] or node.attributes[part] end
    has[node.op][node.attributes.activation or "none"] = true
  end
  local parts = {}
  local function name_call(op, name)
    local fused = {}
    for _, part in ipairs(EPILOGUES) do
      if has[op] and has[op][part[1]] then fused[#fused + 1] = part[2] end
    end
    if has[op] then parts[#parts + 1] = name .. (fused[1] and ", " .. table.concat(fused, " + ") .. " fused" or "") end
  end
  name_call("conv", "cuDNN " .. method.math .. (method.channels_last and " channels-last" or ""))
  name_call("batch_norm", "cuDNN batch norm")
  name_call("matmul", "cuBLASLt " .. method.math)
  name_call("solve", "cuBLAS solve")
  return parts[1] and table.concat(parts, "; ") or "fused kernels"
end

---@param outputs Output[]
---@param precision string
---@param device { sm_count: integer }
---@return { label: string, steps: table[] }[] alternatives that write the output tensors
function references.baselines(outputs, precision, device)
  local tensors, roots = graph.roots(outputs)
  local convolves = false
  for _, node in ipairs(graph.order(roots)) do
    convolves = convolves or node.op == "conv"
    if node.tensor and WIDE_TYPES[node.tensor.type] then precision = "fp64" end
  end
  for _, tensor in ipairs(tensors) do
    if WIDE_TYPES[tensor.type] then precision = "fp64" end
  end
  local baselines, seen = {}, {}
  for _, method in ipairs(methods_for(precision, convolves)) do
    local rewritten = rewrite.apply(roots, method)
    local label = label_of(rewritten, method)
    if not seen[label] and #baselines < BASELINE_LIMIT then
      seen[label] = true
      baselines[#baselines + 1] = { label = label, steps = Lowering.run(rewritten, tensors, method, device) }
    end
  end
  return baselines
end

return references
