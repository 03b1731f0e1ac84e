-- The nodes that cuBLAS and cuDNN compute. Each function puts the operands in a form that the library takes, adds the
-- call, and returns where the result is. The attributes are read by the C file named after the operation.
local Builder = require "tuner.fusion.plan_builder"
local graph = require "tuner.graph.graph"
local methods = require "references.methods"

local calls = {}

-- cuBLAS's triangular solve puts right-hand sides on a launch grid, which has its limits.
local SOLVE_ROW_LIMIT = 1 << 20
-- The libraries put images, and the matrices of a stack, on a side of a grid that ends at 65535.
local BATCH_LIMIT = 1 << 15

---@param storage Storage
---@param offset integer
---@return Pointer
local function advanced(storage, offset)
  return { buffer = storage.buffer, offset = storage.offset + offset }
end

---@param lowering Lowering
---@param node Node
---@return string? the type that it is stored in, or was cast to
local function type_held(lowering, node)
  local view = lowering:view(node)
  while graph.VIEWS[node.op] do node = node.inputs[1] end
  return node.attributes.formula == "cast" and node.type or view and view.buffer.type
end

---The type of a product's operands: the 16-bit type that both already have, or else the method's.
---@param lowering Lowering
---@param node Node
---@return string type, string math
local function operand_type(lowering, node)
  local math = lowering.math
  if lowering:real_of(node) == "f64" then return "f64", "fp64" end
  if lowering.own_types and methods.NARROW_MATH[node.type] then return node.type, methods.NARROW_MATH[node.type] end
  local a, b = type_held(lowering, node.inputs[1]), type_held(lowering, node.inputs[2])
  local shared = a == b and a
  if math == "bf16" or (shared == "bf16" and node.op == "matmul") then return "bf16", "bf16" end
  if math == "fp16" or (shared == "f16" and (node.op == "matmul" or math == "tf32")) then return "f16", "fp16" end
  return "f32", math
end

---@param storage Storage
---@return boolean? transposed nil unless the rows or the columns are contiguous and apart
---@return integer? leading the distance between them
local function matrix_layout(storage)
  local rank = #storage.shape
  for _, inner in ipairs { rank, rank - 1 } do
    local outer = 2 * rank - 1 - inner
    local leading = storage.shape[outer] == 1 and storage.shape[inner] or storage.strides[outer]
    if (storage.strides[inner] == 1 or storage.shape[inner] == 1) and leading >= storage.shape[inner] then
      return inner ~= rank, leading
    end
  end
  return nil
end

function calls.matmul(lowering, node)
  local rank, type, precision = #node.shape, operand_type(lowering, node)
  ---@type table<string, any>
  local attributes = {
    math = precision, m = node.shape[rank - 1], n = node.shape[rank], k = node.inputs[1].shape[rank],
    activation = node.attributes.activation or "none",
  }
  attributes.narrow_result = lowering.own_types and methods.NARROW_MATH[node.type] and true or nil
  local pointers, result = {}, attributes.narrow_result and type or lowering:real_of(node)
  for i, name in ipairs { "a", "b" } do
    local storage = lowering:view(node.inputs[i])
    local layout = storage and matrix_layout(storage)
    if layout == nil or storage.buffer.type ~= type then
      storage = lowering:dense(node.inputs[i], type, layout and rank - 1 or rank)
    end
    attributes[name .. "_transposed"], attributes[name .. "_leading"] = matrix_layout(storage)
    attributes[name .. "_batch_stride"] = rank == 3 and storage.strides[1] or 0
    pointers[i] = storage
  end
  pointers[3] = node.attributes.bias and lowering:dense(node.inputs[3], result) or false
  pointers[4] = Builder.allocate(result, node.shape)
  local batch = rank == 3 and node.shape[1] or 1
  for first = 0, batch - 1, BATCH_LIMIT do
    local part = { batch = math.min(BATCH_LIMIT, batch - first) }
    for name, value in pairs(attributes) do part[name] = value end
    lowering.builder:add { operation = "matmul", attributes = part, pointers = {
      advanced(pointers[1], first * part.a_batch_stride), advanced(pointers[2], first * part.b_batch_stride),
      pointers[3], advanced(pointers[4], first * attributes.m * attributes.n),
    } }
  end
  return pointers[4]
end

function calls.solve(lowering, node)
  local count, rows, columns = table.unpack(node.shape)
  local real = lowering:real_of(node)
  local a = lowering:dense(node.inputs[1], real)
  local x = lowering:compute(node.inputs[2], Builder.allocate(real, node.shape))
  local left, upper = node.attributes.left, node.attributes.upper
  local precision = real == "f64" and "fp64" or methods.NARROW_TYPES[lowering.math] and "tf32" or lowering.math
  local part = left and rows or SOLVE_ROW_LIMIT
  for matrix = 0, count - 1 do
    for first = 0, rows - 1, part do
      lowering.builder:add {
        operation = "solve",
        attributes = { math = precision, rows = math.min(part, rows - first), columns = columns, left = left,
                       upper = upper },
        pointers = { advanced(a, matrix * a.strides[1]), advanced(x, (matrix * rows + first) * columns) },
      }
    end
  end
  return x
end

---Calls `add` for runs of images that are few enough for cuDNN.
---@param images integer
---@param elements integer in the largest of the tensors
---@param add fun(first: integer, count: integer)
local function in_batches(images, elements, add)
  local part = math.max(1, math.min(BATCH_LIMIT, methods.CUDNN_ELEMENT_LIMIT // (elements // images)))
  if part < images and part > 8 then part = part - part % 8 end -- keeps each run aligned to 16 bytes
  for first = 0, images - 1, part do add(first, math.min(part, images - first)) end
end

---cuDNN's convolutions are two-dimensional, so a one-dimensional list gains a height.
---@param list integer[]
---@param length integer
---@param height integer
---@return integer[]
local function with_height(list, length, height)
  list = graph.copy(list)
  if #list < length then table.insert(list, #list, height) end
  return list
end

function calls.conv(lowering, node)
  local geometry, x, weight = node.attributes, node.inputs[1], node.inputs[2]
  local type, precision = operand_type(lowering, node)
  local inner = lowering.channels_last and type ~= "f64" and 2 or nil
  local input = lowering:dense(x, type, inner)
  local residual = geometry.residual and lowering:dense(node.inputs[4], type, inner)
  local filters = lowering:dense(weight, type, inner)
  local bias = geometry.bias and lowering:dense(node.inputs[3], type)
  local output, images = Builder.allocate(type, node.shape, inner), node.shape[1]
  in_batches(images, math.max(x.count, node.count), function(first, count)
    local done = first * (node.count // images)
    lowering.builder:add {
      operation = "convolution",
      attributes = {
        math = precision, channels_last = inner ~= nil, groups = geometry.groups,
        input = with_height(graph.copy(x.shape, 1, count), 4, 1), weight = with_height(weight.shape, 4, 1),
        output = with_height(graph.copy(node.shape, 1, count), 4, 1), stride = with_height(geometry.stride, 2, 1),
        padding = with_height(geometry.padding, 2, 0), dilation = with_height(geometry.dilation, 2, 1),
        activation = geometry.activation or "none",
      },
      pointers = { advanced(input, first * (x.count // images)), filters, bias or false,
                   residual and advanced(residual, done) or false, advanced(output, done) },
    }
  end)
  return output
end

function calls.batch_norm(lowering, node)
  local operands, images, channels, real = {}, node.shape[1], node.shape[2], lowering:real_of(node)
  for i, input in ipairs(node.inputs) do operands[i] = lowering:dense(input, real) end
  local output, image = Builder.allocate(real, node.shape), node.count // images
  local width = #node.shape > 2 and node.shape[#node.shape] or 1
  in_batches(images, node.count, function(first, count)
    local pointers = graph.copy(operands, 1, advanced(operands[1], first * image))
    pointers[#pointers + 1] = advanced(output, first * image)
    lowering.builder:add {
      operation = "batch_norm",
      attributes = { math = real == "f64" and "fp64" or "fp32", epsilon = node.attributes.epsilon,
                     input = { count, channels, image // (channels * width), width } },
      pointers = pointers,
    }
  end)
  return output
end

return calls
