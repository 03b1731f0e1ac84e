-- A transposed convolution as ordinary ones.
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local sliding = require "tuner.graph.sliding"

local join, part = graph.join, graph.part
local permute, reshape = operators.permute, operators.reshape
local transposed = {}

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
  local options = { stride = {}, padding = {}, dilation = {}, groups = groups }
  local taps, phases, apart, starts, zeros = {}, {}, {}, {}, {}
  for i, run in ipairs(runs) do
    local reach, start, length = (run.taps - 1) * run.dilation, spans[i].start - run.shift, x.shape[i + 2]
    local padding = math.max(0, reach - start, start + spans[i].count - length, (reach + 2 - length) // 2)
    options.stride[i], options.padding[i], options.dilation[i], zeros[i] = 1, math.min(reach, padding), run.dilation, 0
    taps[i], phases[i], apart[i], starts[i] = run.taps, run.phases, run.apart, start - reach + options.padding[i]
    weight = cut(weight, i + 2, run.tap, (run.taps - 1) * run.apart + run.phases)
  end
  local own = sliding.windows(weight, join(part(weight.shape, 1, 2), taps), {
    size = phases, stride = apart, padding = zeros, value = 0.0,
  })
  own = operators.flip(reshape(own, groups, -1, weight.shape[2], graph.product(taps), graph.product(phases)), 4)
  local filters = reshape(permute(own, 1, 3, 5, 2, 4), join({ -1, x.shape[2] // groups }, taps))
  local y = sliding.conv(x, filters, options)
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
function transposed.by_phases(x, weight, shape, geometry)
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
function transposed.in_one_call(node)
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
  return transposed.by_phases(x, weight, node.shape, { stride = geometry.stride, padding = geometry.padding,
                                                       groups = geometry.groups, dilation = dilation })
end

return transposed
