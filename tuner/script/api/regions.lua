-- The templates, as stages whose problems are the regions of a task's graph.
local Region = require "tuner.fusion.region"
local buffers = require "tuner.script.api.buffers"
local check = require "tuner.base.check"
local distributions = require "tuner.script.api.distributions"
local generated = require "tuner.script.api.generated"
local graph = require "tuner.graph.graph"
local native = require "native"
local steps = require "tuner.script.api.steps"
local subgraph = require "tuner.graph.subgraph"
local tasks = require "tuner.script.api.tasks"
local traits = require "tuner.graph.traits"
local types = require "tuner.graph.types"

---@class Templates
---@field matchers Matcher[]
---@field stages table<string, Task>
local Templates = {}
Templates.__index = Templates

local MAX_RANK, DIGEST_LENGTH, LABELLED_OPERATORS = 8, 12, 5
-- What lies between the runs of a window is small, so that it does not hide the errors of the result.
local NEIGHBOURS_DEVIATION = 2 ^ -10
-- The templates that may round the operands of a product that is no convolution.
local MULTIPLYING = { matmul = true, attention = true, recurrent = true }

---@param node Node
---@return integer[]
local function shape_of(node)
  return #node.shape <= MAX_RANK and node.shape or { node.count }
end

---Values that depend on the subgraph alone, and that keep most functions in their domains and most sums near 1.
---@param sub Subgraph
---@return table<string, Buffer>
local function declare_tensors(sub)
  local tensors, needs = { y = buffers.output(sub.stored, shape_of(sub.result)) }, traits.needs(sub.result)
  if sub.window then
    tensors.y = buffers.inout(sub.stored, subgraph.extent(sub)):from(distributions.normal(0, NEIGHBOURS_DEVIATION))
  end
  for _, leaf in ipairs(sub.leaves) do
    local need, role = needs[leaf], leaf.attributes.name == "y" and "inout" or "input"
    local tensor = buffers[role](leaf.attributes.stored, shape_of(leaf))
    if types.is_integer(leaf.type) then
      local greatest = leaf.type == "bool" and 1 or math.min(need.positions or 100, 100) - 1
      tensor = tensor:promised(distributions.integers(need.is_positive and math.min(1, greatest) or 0, greatest))
    elseif need.unknowns then
      -- The inverse of a random triangle grows exponentially with its order, and that of one so near all ones does not.
      tensor = tensor:promised(distributions.uniform(1, 1 + need.unknowns ^ -0.5))
    else
      tensor = tensor:from(need.is_positive and distributions.uniform(0.25, 0.75):times(1 / need.terms) or
                             distributions.normal(0, need.terms ^ -0.5))
    end
    tensors[leaf.attributes.name] = need.terms > 1 and tensor:weight() or tensor
  end
  tensors.y = types.is_float(sub.stored) and traits.states_infinity(sub.result) and tensors.y:infinite() or tensors.y
  return tensors
end

---@class Whole a task whose graph is one region, which is then tuned on the task's own tensors and reference
---@field task Task
---@field shape table<string, integer>
---@field tensors table<string, Buffer>
---@field names string[] of the tensor for each leaf, and then for the result

---@param stage Task
---@param sub Subgraph
---@param whole Whole?
---@return Task
local function specialised(stage, sub, whole)
  local function bound(t)
    local tensors = {}
    for i, leaf in ipairs(sub.leaves) do tensors[i] = t[whole and whole.names[i] or leaf.attributes.name] end
    return subgraph.bound(sub, tensors)
  end
  return setmetatable({
    is_whole = whole ~= nil,
    tensors = function() return whole and whole.task.tensors(whole.shape) or declare_tensors(sub) end,
    reference = function(t) return { y = subgraph.written(bound(t), sub.window and t.y) } end,
    region = function(t, precision)
      return Region.new(bound(t), t[whole and whole.names[#whole.names] or "y"], precision == "fp64" and "f64" or "f32")
    end,
  }, { __index = stage })
end

---Such as "matmul(k=64,m=8,n=32)#0123456789ab".
---@param sub Subgraph
---@param whole Whole?
---@return string
function Templates:problem_name(sub, whole)
  if not sub.name then
    local sizes, text = {}, subgraph.identity(sub)
    for i, dimension in ipairs(self.stages[sub.template].dimensions) do
      sizes[i] = ("%s=%d"):format(dimension, sub.match.sizes[dimension])
    end
    text = whole and text .. native.json { whole.names, whole.shape } or text
    text = self.stages[sub.template].fp32_products and text .. "fp32" or text
    sub.name = ("%s(%s)#%s"):format(sub.template, table.concat(sizes, ","), native.digest(text):sub(1, DIGEST_LENGTH))
  end
  return sub.name
end

---@param sub Subgraph
---@return string
local function label_of(sub)
  local names = subgraph.operators(sub)
  local shown = #names > LABELLED_OPERATORS and graph.join(graph.part(names, 1, LABELLED_OPERATORS - 1), { "..." })
  return ("%s %s"):format(table.concat(shown or names, ", "), graph.show(sub.result.shape))
end

---@param sub Subgraph
---@param places Address[] one for each leaf, and then one for the result
---@param whole Whole?
---@return Step
function Templates:call(sub, places, whole)
  local stage, name, addresses = self.stages[sub.template], self:problem_name(sub, whole), {}
  stage.problems[name] = stage.problems[name] or specialised(stage, sub, whole)
  for i, place in ipairs(whole and {} or places) do
    addresses[sub.leaves[i] and sub.leaves[i].attributes.name or "y"] = place
  end
  for tensor_name, tensor in next, whole and whole.tensors or {} do addresses[tensor_name] = tensor:at(0) end
  sub.label = sub.label or label_of(sub)
  return steps.call { stage = stage.problems[name], problem = name, label = sub.label, sizes = sub.match.sizes,
                      addresses = addresses }
end

---@param region Region
---@return table
local function usual_work(_, _, region)
  local anchor = region.anchor
  local terms = (anchor.op == "matmul" or anchor.op == "conv") and traits.terms(anchor) or 0
  return { bytes = region.bytes, flops = 2.0 * terms * anchor.count, unit = region.real == "f64" and "fp64" or "fp32" }
end

---Every template has the plain kernels as its last resort.
---@param name string
---@param fields table
---@return Task
local function declare(name, fields)
  check.fields(fields, { "match", "dimensions", "families", "default_family", "prefers", "work" },
               ("template '%s'"):format(name))
  local families = { plain = generated.plain_family(name == "plain") }
  for family, given in pairs(fields.families) do families[family] = given end
  local stage = tasks.template {
    name = name, dimensions = fields.dimensions, families = families, default_family = fields.default_family,
    work = fields.work or usual_work,
  }
  stage.problems, stage.prefers, stage.family_named.plain.is_generated = {}, fields.prefers, true
  return stage
end

---@param require_shipped fun(name: string): any
---@param fp32_products boolean?
---@return Templates
function Templates.load(require_shipped, fp32_products)
  local self = setmetatable({ matchers = {}, stages = {} }, Templates)
  self.stages.plain = declare("plain", { dimensions = { "count" }, families = {} })
  for _, name in ipairs(require_shipped "templates.init") do
    local fields = require_shipped("templates." .. name)
    local stage = declare(name, fields)
    local function match_in_fp32(node, context)
      local own = { precision = tasks.class_of(stage, context.precision) }
      return fields.match(node, setmetatable(own, { __index = context }))
    end
    self.stages[name], stage.fp32_products = stage, fp32_products and MULTIPLYING[name]
    self.matchers[#self.matchers + 1] = fields.match and
      { name = name, match = stage.fp32_products and match_in_fp32 or fields.match } or nil
  end
  return self
end

return Templates
