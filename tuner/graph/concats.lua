-- Concatenations that cost nothing: each part is written where the whole needs it. One whose parts already lie side by
-- side, as in a growing stack of channels, is a slice of the larger one.
local element_types = require "tuner.base.element_types"
local graph = require "tuner.graph.graph"
local norms = require "tuner.graph.norms"
local operators = require "tuner.graph.operators"

---A slice of the memory of `whole`, which is a concatenation.
---@class Home
---@field whole Node
---@field start integer along its dimension

---@class Homes
---@field of table<Node, Home> concatenations, and the regions' results that are written into one
---@field copies table<Node, { part: Node, home: Home }[]> by concatenation, the parts that must be put there first

local concats = {}

local FARTHEST_SOURCE = 12 -- operators between a convolution and its part
local PASSING = { map = true, reshape = true, permute = true, concat = true, batch_norm = true }
local SOURCES = { conv = true, conv_transpose = true, moments = true }

---@param node Node
---@param reach integer
---@param seen table<Node, boolean>
---@return boolean
local function follows_source(node, reach, seen)
  if SOURCES[node.op] then return true end
  if seen[node] or reach == 0 or not PASSING[node.op] then return false end
  seen[node] = true
  for _, input in ipairs(node.inputs) do
    if follows_source(input, reach - 1, seen) then return true end
  end
  return false
end

---Whether a node is a concatenation whose parts are written into it. Each place makes a region another problem, so
---this is for the large results of convolutions, and for their statistics.
---@param node Node
---@return boolean
function concats.is_in_place(node)
  local element = element_types[node.type]
  if node.op ~= "concat" or not element or element.kind ~= "float" then return false end
  for _, part in ipairs(node.inputs) do
    if part.type ~= node.type then return false end
  end
  return follows_source(node, FARTHEST_SOURCE, {})
end

---@param node Node
---@return Node what it is a reshape of, as long as images and channels stay
function concats.unshaped(node)
  local x = node.inputs[1]
  return node.op == "reshape" and x.shape[1] == node.shape[1] and x.shape[2] == node.shape[2] and concats.unshaped(x) or
    node
end

---@param node Node
---@return Node[] the values whose channels it joins; none if it is something else
function concats.channel_parts(node)
  local parts = {}
  for i, input in ipairs(node.op == "concat" and node.attributes.dim == 2 and node.inputs or {}) do
    if input.type ~= node.type then return {} end
    parts[i] = concats.unshaped(input)
  end
  return parts
end

---@param x Node
---@return Node the means and then the variances of its channels
function concats.moments(x)
  return norms.batch_statistics(x).inputs[1].inputs[1]
end

---The moments of joined channels are the joined moments of the parts, which are then computed only once.
---@param roots Node[]
---@return Node[]
function concats.share_moments(roots)
  local order, done, known, is_needed = graph.order(roots), {}, {}, false
  local function measured_by(node) return node.op == "moments" and concats.unshaped(node.inputs[1]) end
  for _, node in ipairs(order) do
    is_needed = is_needed or measured_by(node) and concats.channel_parts(measured_by(node))[1] ~= nil
  end
  if not is_needed then return roots end
  local function moments_of(x)
    local parts = known[x] and {} or concats.channel_parts(x)
    for i, part in ipairs(parts) do parts[i] = moments_of(part) end
    known[x] = known[x] or parts[1] and operators.concat(parts, 2) or concats.moments(done[x])
    return known[x]
  end
  for _, node in ipairs(order) do
    done[node] = measured_by(node) and moments_of(measured_by(node)) or graph.copy_until(node, done)
  end
  local shared = {}
  for i, root in ipairs(roots) do shared[i] = done[root] end
  return shared
end

---@param node Node a concatenation
---@param filled table<Node, Home> where each part is first put
---@return Home? where its parts are neighbours already
local function found_together(node, filled)
  local first, dim = filled[node.inputs[1]], node.attributes.dim
  local start = first and first.whole.attributes.dim == dim and first.start
  for _, part in ipairs(start and node.inputs or {}) do
    local home = filled[part]
    if not home or home.whole ~= first.whole or home.start ~= start then return nil end
    start = start + part.shape[dim]
  end
  return start and first or nil
end

---@param cut Partition
---@param stored table<Node, string> the type of each region's result; a part that has no other use takes its whole's
---@param is_apart table<Node, any> the results that need memory of their own
---@return Homes
function concats.homes(cut, stored, is_apart)
  local homes, filled, order, pending = { of = {}, copies = {} }, {}, {}, {}
  for _, region in ipairs(cut.regions) do order[#order + 1] = region.template == "concat" and region.result or nil end
  for i = #order, 1, -1 do
    local node, dim = order[i], order[i].attributes.dim
    local found = not is_apart[node] and found_together(node, filled)
    local home = homes.of[node] or found and stored[found.whole] == stored[node] and found or
      { whole = node, start = 0 }
    local start, type = home.start, stored[home.whole]
    homes.of[node], pending[node] = home, {}
    for _, part in ipairs(node.inputs) do
      local region, place = cut.region_of[part], { whole = home.whole, start = start }
      if home == found then
        place = filled[part]
      elseif region and not homes.of[part] and not is_apart[part] and (stored[part] == type or cut.uses[part] == 1) and
        (region.template ~= "concat" or part.attributes.dim == dim) then
        homes.of[part], stored[part] = place, type
      end
      filled[part], start = filled[part] or place, start + part.shape[dim]
      if homes.of[part] ~= place then table.insert(pending[node], { part = part, home = place }) end
    end
  end
  local is_copied = {}
  for _, node in ipairs(order) do
    homes.copies[node] = {}
    for _, copy in ipairs(pending[node]) do
      if not is_copied[copy.home] then table.insert(homes.copies[node], copy) end
      is_copied[copy.home] = true
    end
  end
  return homes
end

return concats
