-- The ways to run a graph on the libraries, and what each changes in it: biases, residuals and activations move into
-- the calls that can do them.
local graph = require "tuner.graph.graph"
local rewrite = require "tuner.graph.rewrite"
local transposed = require "tuner.graph.transposed"
local types = require "tuner.graph.types"

---One way to run a graph.
---@class Method
---@field math "fp64"|"fp32"|"tf32"|"fp16"|"bf16" of the library calls
---@field matmul_epilogues? boolean
---@field tanh_gelu? boolean lets cuBLASLt's approximation stand in for GELU
---@field conv_epilogues? boolean
---@field channels_last? boolean
---@field library_norm? boolean batch norms go to cuDNN
---@field own_types? boolean products of 16-bit values take and give that type, as PyTorch's do
---@field widens? boolean whether values of wide types are computed in float64, though the math is not

local methods = { NARROW_TYPES = { fp16 = "f16", bf16 = "bf16" } }

-- cuDNN counts elements in 32 bits; larger tensors go to it some images at a time.
methods.CUDNN_ELEMENT_LIMIT = 1 << 30

-- The math of products in those types.
methods.NARROW_MATH = { f16 = "fp16", bf16 = "bf16" }

local EPILOGUES = { { "bias", "bias" }, { "residual", "residual" }, { "relu", "ReLU" }, { "gelu", "tanh GELU" } }

---@param node Node
---@param method Method
---@return boolean?
local function is_fp64(node, method)
  return method.math == "fp64" or method.widens and types.is_wide(node.type)
end

---Whether `value` has one element for each index of dimension 2 of `call`, its columns or its channels.
---@param value Node
---@param call Node
---@return boolean
local function is_bias(value, call)
  return value.count == call.shape[2] and value.shape[#value.shape - #call.shape + 2] == value.count
end

---The attributes and extra input that let `call` also do `node`; nil when it cannot. A call's inputs are its two
---operands, then the bias, then the residual.
---@param call Node
---@param node Node an elementwise operator on the call's result
---@param other Node? the operator's other operand
---@param method Method
---@return table?
local function epilogue(call, node, other, method)
  local formula, has = node.attributes.formula, call.attributes
  if has.activation or node.count ~= call.count or #node.shape ~= #call.shape then return nil end
  if is_fp64(call, method) or is_fp64(node, method) then return nil end
  if call.op == "matmul" and method.matmul_epilogues then
    -- cuBLASLt has few epilogues for stacks of matrices, or for vectors.
    if #call.shape > 2 or math.min(call.shape[1], call.shape[2], call.inputs[1].shape[2]) == 1 then return nil end
    if formula == "relu" or (formula == "gelu" and method.tanh_gelu) then return { activation = formula } end
  elseif call.op == "conv" and method.conv_epilogues then
    if has.bias and formula == "relu" then return { activation = formula } end
    if has.bias and not has.residual and formula == "add" and other.count == call.count then
      return { residual = true }
    end
  else
    return nil
  end
  return formula == "add" and not has.bias and is_bias(other, call) and { bias = true } or nil
end

---@param roots Node[]
---@param method Method
---@return Node[]
local function fuse_epilogues(roots, method)
  local uses = graph.count_uses(roots)
  return rewrite.transform(roots, function(node, original)
    for i, call in ipairs(node.op == "map" and node.inputs or {}) do
      local other = node.inputs[3 - i]
      local attributes = uses[original.inputs[i]] == 1 and epilogue(call, node, other, method)
      if attributes then
        for name, value in pairs(call.attributes) do attributes[name] = value end
        call.attributes, call.inputs[#call.inputs + 1] = attributes, other
        return call
      end
    end
    return node
  end)
end

---@param roots Node[]
---@param method Method
---@return Node[] roots of a graph that shares no node with the script's
function methods.apply(roots, method)
  return fuse_epilogues(rewrite.transform(roots, nil, function(node)
    if node.op == "conv_transpose" then return transposed.in_one_call(node) end
    local stays_whole = node.op == "batch_norm" and method.library_norm and
      node.count // node.shape[1] <= methods.CUDNN_ELEMENT_LIMIT
    return not stays_whole and node.definition or nil
  end), method)
end

---The methods worth timing in a class, the most promising first. Many are the same for any one graph.
---@param precision string a class
---@param convolves boolean
---@return Method[]
function methods.of_class(precision, convolves)
  local list, fusing = {}, precision ~= "fp64"
  local function offer(math, method)
    method.math = math
    if method.matmul_epilogues == nil then method.matmul_epilogues = fusing end
    list[#list + 1] = method
  end
  if fusing then offer(precision, { own_types = true, conv_epilogues = true }) end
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
  return list
end

---Names all that the method changes in this graph, so equal labels mean equal plans.
---@param roots Node[] rewritten
---@param method Method
---@return string
function methods.label(roots, method)
  local has = {}
  for _, node in ipairs(graph.order(roots)) do
    has[node.op] = has[node.op] or {}
    for _, part in ipairs { "bias", "residual" } do has[node.op][part] = has[node.op][part] or node.attributes[part] end
    has[node.op][node.attributes.activation or "none"] = true
    has[node.op].math = has[node.op].math or not is_fp64(node, method) and method.math
    if method.own_types and methods.NARROW_MATH[node.type] then
      has[node.op].math = methods.NARROW_MATH[node.type] .. (node.op == "matmul" and " to " .. node.type or "")
    end
  end
  local parts = {}
  local function name_call(op, name)
    local fused = {}
    for _, part in ipairs(EPILOGUES) do
      if has[op] and has[op][part[1]] then fused[#fused + 1] = part[2] end
    end
    if has[op] then parts[#parts + 1] = name .. (fused[1] and ", " .. table.concat(fused, " + ") .. " fused" or "") end
  end
  local conv_math = has.conv and has.conv.math
  local layout = conv_math and method.channels_last and " channels-last" or ""
  name_call("conv", "cuDNN " .. (conv_math or "fp64") .. layout)
  name_call("batch_norm", "cuDNN batch norm")
  name_call("matmul", "cuBLASLt " .. (has.matmul and has.matmul.math or "fp64"))
  name_call("solve", "cuBLAS solve")
  return parts[1] and table.concat(parts, "; ") or "fused kernels"
end

return methods
