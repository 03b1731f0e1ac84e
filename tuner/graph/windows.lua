-- Convolutions and pools, with PyTorch's meanings and layouts. A "windows" node has an extra last dimension that runs
-- over one window, with `value` in the padding.
local check = require "tuner.base.check"
local graph = require "tuner.graph.graph"
local indexing = require "tuner.graph.indexing"
local operators = require "tuner.graph.operators"

local join, operand, part, show = graph.join, graph.operand, graph.part, graph.show
local permute, reshape = operators.permute, operators.reshape
local windows = {}

---An option with a value for each spatial dimension of `x`; one number serves them all.
---@param name string
---@param x Node
---@param value any
---@param what string
---@param least integer
---@return integer[]
local function spatial(name, x, value, what, least)
  local count, sizes = #x.shape - 2, {}
  if count < 1 or count > 3 then
    check.fail("ref.%s: the input must be [batch x channels] and one to three more sizes, not %s", name, show(x.shape))
  end
  if type(value) == "table" and #value ~= count then
    check.fail("ref.%s: '%s' has %d values, and the input %s needs %d", name, what, #value, show(x.shape), count)
  end
  for i = 1, count do
    sizes[i] = graph.integer(name, type(value) == "table" and value[i] or value, "'" .. what .. "'", least)
  end
  return sizes
end

---The shape that sliding a window over `x` gives.
---@param name string
---@param x Node
---@param size integer[]
---@param geometry { stride: integer[], padding: integer[], dilation?: integer[] }
---@param ceil_mode? boolean adds a last window that hangs over the end, unless it would start in the padding
---@return integer[]
local function slid(name, x, size, geometry, ceil_mode)
  local shape, extents = graph.copy(x.shape), {}
  for i, taps in ipairs(size) do extents[i] = (taps - 1) * (geometry.dilation and geometry.dilation[i] or 1) + 1 end
  for i, extent in ipairs(extents) do
    local length, stride, padding = x.shape[i + 2], geometry.stride[i], geometry.padding[i]
    local steps = (length + 2 * padding - extent + (ceil_mode and stride - 1 or 0)) // stride
    if steps < 0 then
      check.fail("ref.%s: a window of %s does not fit in %s with padding %s", name, show(extents), show(x.shape),
                 show(geometry.padding))
    end
    shape[i + 2] = ceil_mode and steps * stride >= length + padding and steps or steps + 1
  end
  return shape
end

---@param x Node
---@param shape integer[] without the last dimension
---@param geometry table
---@return Node
local function windows_of(x, shape, geometry)
  return graph.node("windows", join(shape, { graph.product(geometry.size) }), { x }, geometry)
end

---A convolution in three dimensions is one in two, whose images are the output's planes and whose channels are those of
---the planes under a window.
---@param x Node
---@param weight Node
---@param shape integer[] the result's
---@param geometry table
---@return Node
local function by_planes(x, weight, shape, geometry)
  local images, channels, depth, height, width = table.unpack(x.shape)
  local planes = windows_of(reshape(x, images, channels, depth, -1), { images, channels, shape[3], height * width }, {
    size = { weight.shape[3], 1 }, stride = { geometry.stride[1], 1 }, padding = { geometry.padding[1], 0 },
    dilation = { geometry.dilation[1], 1 }, value = 0.0,
  })
  local y = windows.conv(reshape(permute(planes, 1, 3, 2, 5, 4), images * shape[3], -1, height, width),
                         reshape(weight, shape[2], -1, weight.shape[4], weight.shape[5]), nil, {
    stride = part(geometry.stride, 2), padding = part(geometry.padding, 2), dilation = part(geometry.dilation, 2),
    groups = geometry.groups,
  })
  return permute(reshape(y, images, shape[3], shape[2], shape[4], shape[5]), 1, 3, 2, 4, 5)
end

---Checks what both kinds of convolution take.
---@param name string
---@param known string[]
---@param x Value
---@param weight Value
---@param bias any
---@param options any
---@return Node x, Node weight, Value? bias, table geometry, table options
local function conv_arguments(name, known, x, weight, bias, options)
  x, weight = operand(name, x, "the input"), operand(name, weight, "the weight")
  if options == nil and type(bias) == "table" and not graph.is_value(bias) then bias, options = nil, bias end
  options = graph.options(name, options or {}, join({ "stride", "padding", "dilation", "groups" }, known))
  local geometry = {
    stride = spatial(name, x, options.stride or 1, "stride", 1),
    padding = spatial(name, x, options.padding or 0, "padding", 0),
    dilation = spatial(name, x, options.dilation or 1, "dilation", 1),
    groups = graph.integer(name, options.groups or 1, "'groups'", 1),
  }
  if #weight.shape ~= #x.shape or weight.shape[1] % geometry.groups ~= 0 or
    x.shape[2] ~= (name == "conv" and weight.shape[2] * geometry.groups or weight.shape[1]) then
    check.fail("ref.%s: the weight %s does not suit the input %s with groups = %d", name, show(weight.shape),
               show(x.shape), geometry.groups)
  end
  return x, weight, bias, geometry, options
end

---@param name string
---@param y Node
---@param bias Value?
---@return Node
local function biased(name, y, bias)
  return bias and operators.add(y, graph.along(graph.vector(name, bias, "the bias", y.shape[2]), y, 2)) or y
end

---@param ... any the input, the weight, the bias and the options
---@return Node
function windows.conv(...)
  local x, weight, bias, geometry = conv_arguments("conv", {}, ...)
  local shape = graph.copy(slid("conv", x, part(weight.shape, 3), geometry), 2, weight.shape[1])
  local definition = #shape == 5 and by_planes(x, weight, shape, geometry) or nil
  return biased("conv", graph.node("conv", shape, { x, weight }, geometry, definition), bias)
end

---Neighbouring phases of a transposed convolution, along one axis, that meet as many taps at the same inputs.
---@class PhaseRun
---@field first integer phase
---@field phases integer
---@field tap integer the first phase's first; each further phase has the next
---@field taps integer in each phase
---@field apart integer from one of a phase's taps to the next
---@field shift integer from the input that the first tap reads to the output, in strides
---@field dilation integer in inputs

---@param taps integer
---@param stride integer
---@param dilation integer
---@return PhaseRun[] in order; some phases may be in none
local function phase_runs(taps, stride, dilation)
  local apart, firsts, runs = 1, {}, {}
  while apart * dilation % stride ~= 0 and apart < taps do apart = apart + 1 end
  for tap = 0, apart - 1 do firsts[tap + 1] = tap end
  table.sort(firsts, function(a, b) return a * dilation % stride < b * dilation % stride end)
  for _, tap in ipairs(firsts) do
    local last, run = runs[#runs], {
      first = tap * dilation % stride, phases = 1, tap = tap, taps = (taps - 1 - tap) // apart + 1, apart = apart,
      shift = tap * dilation // stride, dilation = math.max(1, apart * dilation // stride),
    }
    if last and dilation == 1 and last.taps == run.taps then
      last.phases = last.phases + 1
    else
      runs[#runs + 1] = run
    end
  end
  return runs
end

---Like a slice, with zeros where it hangs over.
---@param x Node
---@param dim integer
---@param start integer
---@param count integer
---@return Node
local function cut(x, dim, start, count)
  local before, after = math.max(0, -start), math.max(0, start + count - x.shape[dim])
  x = before + after > 0 and operators.pad(x, dim, before, after) or x
  return count == x.shape[dim] and x or operators.slice(x, dim, start + before, count)
end

---The phases of one run on each axis are the filters of an ordinary convolution with stride 1.
---@param x Node
---@param weight Node
---@param groups integer
---@param runs PhaseRun[]
---@param spans { start: integer, count: integer }[] the outputs of each phase that are wanted
---@return Node images x channels x phases... x outputs...
local function of_runs(x, weight, groups, runs, spans)
  local options, taps, phases, apart, starts = { padding = {}, dilation = {}, groups = groups }, {}, {}, {}, {}
  for i, run in ipairs(runs) do
    local reach, start, length = (run.taps - 1) * run.dilation, spans[i].start - run.shift, x.shape[i + 2]
    local padding = math.max(0, reach - start, start + spans[i].count - length, (reach + 2 - length) // 2)
    options.padding[i], options.dilation[i] = math.min(reach, padding), run.dilation
    taps[i], phases[i], apart[i], starts[i] = run.taps, run.phases, run.apart, start - reach + options.padding[i]
    weight = cut(weight, i + 2, run.tap, (run.taps - 1) * run.apart + run.phases)
  end
  local own = windows_of(weight, join(part(weight.shape, 1, 2), taps), {
    size = phases, stride = apart, padding = spatial("conv_transpose", x, 0, "padding", 0), value = 0.0,
  })
  own = operators.flip(reshape(own, groups, -1, weight.shape[2], graph.product(taps), graph.product(phases)), 4)
  local filters = reshape(permute(own, 1, 3, 5, 2, 4), join({ -1, x.shape[2] // groups }, taps))
  local y = windows.conv(x, filters, nil, options)
  for i, span in ipairs(spans) do y = cut(y, i + 2, starts[i], span.count) end
  return reshape(y, join({ x.shape[1], -1 }, phases, part(y.shape, 3)))
end

---The outputs of a transposed convolution that are a stride apart, a phase, meet the same taps. No phase is given zeros
---for the taps that it lacks, since they would spread a NaN among the inputs.
---@param x Node
---@param weight Node
---@param shape integer[] the result's
---@param geometry table
---@return Node
local function by_phases(x, weight, shape, geometry)
  local stride, spans, order, whole = geometry.stride, {}, { 1, 2 }, part(shape, 1, 2)
  for i, step in ipairs(stride) do
    local start = geometry.padding[i] // step
    spans[i] = { start = start, count = (geometry.padding[i] + shape[i + 2] - 1) // step - start + 1 }
    order[2 * i + 1], order[2 * i + 2], whole[i + 2] = 2 + #stride + i, 2 + i, spans[i].count * step
  end
  local function all_phases(chosen)
    local i, parts, done = #chosen + 1, {}, 0
    if i > #stride then return of_runs(x, weight, geometry.groups, chosen, spans) end
    for _, run in ipairs(phase_runs(weight.shape[i + 2], stride[i], geometry.dilation[i])) do
      parts[#parts + 1] = cut(all_phases(join(chosen, { run })), i + 2, done - run.first, run.first + run.phases - done)
      done = run.first + run.phases
    end
    return cut(#parts > 1 and operators.concat(parts, i + 2) or parts[1], i + 2, 0, stride[i])
  end
  local y = reshape(permute(all_phases {}, order), whole)
  for i, step in ipairs(stride) do y = cut(y, i + 2, geometry.padding[i] % step, shape[i + 2]) end
  return y
end

---A transposed convolution as a single ordinary one, which is quicker for a library. It equals the node only where the
---inputs are finite, as it gives each phase the same taps, with zeros.
---@param node Node
---@return Node
function windows.transposed_in_one_call(node)
  local x, weight, geometry = node.inputs[1], node.inputs[2], node.attributes
  local dilation = graph.copy(geometry.dilation)
  for i, step in ipairs(geometry.stride) do
    local dim, extent = i + 2, (weight.shape[i + 2] - 1) * dilation[i] + 1
    if step > 1 then
      local apart = reshape(weight, join(part(weight.shape, 1, dim), { 1 }, part(weight.shape, dim + 1)))
      local spread = reshape(cut(apart, dim + 1, 0, dilation[i]), graph.copy(weight.shape, dim, -1))
      weight, dilation[i] = cut(spread, dim, 0, extent + -extent % step), 1
    end
  end
  return by_phases(x, weight, node.shape, { stride = geometry.stride, padding = geometry.padding,
                                            groups = geometry.groups, dilation = dilation })
end

---@param ... any the input, the weight, the bias and the options
---@return Node
function windows.conv_transpose(...)
  local name = "conv_transpose"
  local x, weight, bias, geometry, options = conv_arguments(name, { "output_padding" }, ...)
  geometry.output_padding = spatial(name, x, options.output_padding or 0, "output_padding", 0)
  local shape = graph.copy(x.shape, 2, weight.shape[2] * geometry.groups)
  for i, stride in ipairs(geometry.stride) do
    shape[i + 2] = (x.shape[i + 2] - 1) * stride + (weight.shape[i + 2] - 1) * geometry.dilation[i] + 1
      - 2 * geometry.padding[i] + geometry.output_padding[i]
    if shape[i + 2] < 1 then check.fail("ref.%s: padding %s leaves no output", name, show(geometry.padding)) end
  end
  return biased(name, graph.composite(name, { x, weight }, geometry, by_phases(x, weight, shape, geometry)), bias)
end

---@param name string
---@param x Value
---@param options any
---@param extra string the option that only this kind of pool has
---@param value number in the padding
---@return Node
local function pool_windows(name, x, options, extra, value)
  x = operand(name, x, "the input")
  options = graph.options(name, options, { "size", "stride", "padding", "ceil_mode", extra })
  local dilation = spatial(name, x, options.dilation or 1, "dilation", 1)
  local geometry = {
    size = spatial(name, x, options.size, "size", 1),
    stride = spatial(name, x, options.stride or options.size, "stride", 1),
    padding = spatial(name, x, options.padding or 0, "padding", 0),
    dilation = graph.product(dilation) > 1 and dilation or nil,
    value = value,
  }
  for i, padding in ipairs(geometry.padding) do
    if 2 * padding > (geometry.size[i] - 1) * dilation[i] + 1 then
      check.fail("ref.%s: padding %s is more than half of the window %s", name, show(geometry.padding),
                 show(geometry.size))
    end
  end
  return windows_of(x, slid(name, x, geometry.size, geometry, graph.flag(name, options, "ceil_mode", false)), geometry)
end

---@param x Value
---@param options table
---@return Node
function windows.max_pool(x, options)
  local all = pool_windows("max_pool", x, options, "dilation", -math.huge)
  return reshape(operators.max(all, -1), part(all.shape, 1, #all.shape - 1))
end

---@param x Value
---@param options table
---@return Node
function windows.avg_pool(x, options)
  local all = pool_windows("avg_pool", x, options, "count_padding", 0.0)
  local shape, geometry = part(all.shape, 1, #all.shape - 1), all.attributes
  local counts_padding = graph.flag("avg_pool", options, "count_padding", true)
  local y = reshape(operators.mean(all, -1), shape)
  for i, size in ipairs(geometry.size) do
    local stride, padding, last = geometry.stride[i], geometry.padding[i], shape[i + 2] - 1
    local low = counts_padding and -padding or 0
    local high = all.inputs[1].shape[i + 2] - low
    if low > -padding or last * stride - padding + size > high then
      local starts = operators.arange(last + 1, -padding, stride)
      local ends = operators.minimum(operators.add(starts, size), high)
      local counted = operators.sub(ends, operators.maximum(starts, low))
      y = operators.div(operators.mul(y, size), graph.along(counted, y, i + 2))
    end
  end
  return y
end

---@param x Value
---@param options { size: integer|integer[] }
---@return Node
function windows.adaptive_avg_pool(x, options)
  local name = "adaptive_avg_pool"
  x = operand(name, x, "the input")
  local sizes, even = spatial(name, x, graph.options(name, options, { "size" }).size, "size", 1), {}
  for i, size in ipairs(sizes) do even[i] = x.shape[i + 2] % size == 0 and x.shape[i + 2] // size or 1 end
  x = windows.avg_pool(x, { size = even })
  for i, size in ipairs(sizes) do
    local dim, length = i + 2, x.shape[i + 2]
    if length ~= size then
      local starts = operators.floor_div(operators.arange(size, 0, length), size)
      local ends = operators.floor_div(operators.arange(size, length + size - 1, length), size)
      local taps = operators.add(reshape(starts, -1, 1), operators.arange(length // size + 2))
      local inside = operators.lt(taps, reshape(ends, -1, 1))
      local terms = indexing.index_select(x, dim, operators.minimum(taps, length - 1))
      inside = reshape(inside, join(inside.shape, part({ 1, 1 }, 1, #sizes - i)))
      local sums = reshape(operators.sum(operators.where(inside, terms, 0), dim + 1), graph.copy(x.shape, dim, size))
      x = operators.div(sums, graph.along(operators.sub(ends, starts), x, dim))
    end
  end
  return x
end

return windows
