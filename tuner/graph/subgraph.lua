-- A region, cut out of its graph: it reads dense tensors x1, x2 and so on, and writes one. Equal regions give equal
-- subgraphs, wherever they were.
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"

---The place of a result in a concatenation.
---@class Window
---@field rows integer runs
---@field pitch integer from the start of one to the next
---@field skipped integer elements before the first, since a region's tensors are aligned

---@class Subgraph
---@field template string
---@field leaves Node[] its tensors; `attributes.stored` is the type that each is kept in
---@field result Node
---@field stored string the type that the result is kept in
---@field anchor Node what the template matched; in a map, the result
---@field operands Node[]
---@field match Match
---@field is_in_place? boolean the result is written over the first leaf, which is then named y
---@field window? Window
---@field role? "leads"|"follows" among regions that run side by side
---@field name? string of its problem
---@field label? string what reports call it

local copied = graph.copy_until
local subgraph = {}

---@param match table a Match, or a table in one
---@param done table<Node, Node>
---@return table with the copies of the nodes that it names
local function copied_match(match, done)
  local copy = {}
  for name, value in pairs(match) do
    if name ~= "operands" then
      copy[name] = graph.is_value(value) and copied(value, done) or
        type(value) == "table" and copied_match(value, done) or value
    end
  end
  return copy
end

---@param result Node in a graph from matching.run
---@param stored string
---@param stored_as fun(node: Node): string?, Home? the type of a node that the region finds in memory, and what it is
---a slice of
---@return Subgraph, Node[] sources for each leaf, the node that it stands for
function subgraph.cut(result, stored, stored_as)
  local sub, sources, done = { template = "map", leaves = {}, stored = stored, operands = {} }, {}, {}
  local function visit(node)
    if done[node] then return done[node] end
    local inputs, kept, home = {}, stored_as(node)
    for i, input in ipairs(kept and {} or node.inputs) do inputs[i] = visit(input) end
    if kept then
      local whole = home and home.whole or node
      sources[#sources + 1] = whole
      done[node] = graph.node("tensor", whole.shape, {}, { name = "x" .. #sources, type = node.type, stored = kept,
                                                           is_weight = node.tensor and node.tensor.is_weight })
      sub.leaves[#sources] = done[node]
      if whole.count > node.count then
        done[node] = operators.slice(done[node], whole.attributes.dim, home.start, node.shape[whole.attributes.dim])
      end
    elseif node.op == "anchor" then
      local ends = {}
      for i, operand in ipairs(node.match.operands or node.pattern.inputs) do ends[operand] = inputs[i] end
      done[node] = copied(node.pattern, ends, node.origin)
      sub.template, sub.anchor, sub.operands = node.template, done[node], inputs
      sub.match = copied_match(node.match, ends)
    else
      done[node] = graph.with_inputs(node, inputs)
    end
    return done[node]
  end
  sub.result = visit(result)
  if not sub.anchor then
    while sub.result.op == "reshape" do sub.result = sub.result.inputs[1] end
    sub.anchor, sub.match = sub.result, { sizes = { count = result.count } }
  end
  return sub, sources
end

---The same subgraph on real tensors.
---@param sub Subgraph
---@param tensors table[] one for each leaf
---@return Subgraph
function subgraph.bound(sub, tensors)
  local bound, done = { template = sub.template, stored = sub.stored, is_in_place = sub.is_in_place, leaves = {},
                        operands = {}, window = sub.window, role = sub.role }, {}
  for i, leaf in ipairs(sub.leaves) do
    bound.leaves[i] = copied(leaf, done)
    bound.leaves[i].tensor = tensors[i]
  end
  for i, operand in ipairs(sub.operands) do bound.operands[i] = copied(operand, done) end
  bound.result, bound.anchor, bound.match = copied(sub.result, done), done[sub.anchor], copied_match(sub.match, done)
  return bound
end

---The same text for subgraphs that are the same problem.
---@param sub Subgraph
---@return string
function subgraph.identity(sub)
  local outputs = {}
  for i, node in ipairs(graph.join({ sub.result, sub.anchor }, sub.operands)) do
    outputs[i] = { tensor = { name = tostring(i), type = sub.stored, count = node.count }, value = node }
  end
  local window = sub.window
  local runs = window and ("\n%d runs, %d apart"):format(window.rows, window.pitch) or ""
  local start = window and window.skipped > 0 and (" from %d"):format(window.skipped) or ""
  return graph.identity(outputs) .. runs .. start .. (sub.role or "")
end

---How many elements lie from the start of a region's output to the last that it writes.
---@param sub Subgraph
---@return integer
function subgraph.extent(sub)
  local window, count = sub.window, sub.result.count
  return window and window.skipped + (window.rows - 1) * window.pitch + count // window.rows or count
end

---What a region leaves in its output: the result, and round the runs of a window what was there.
---@param sub Subgraph
---@param output Value
---@return Node
function subgraph.written(sub, output)
  if not sub.window then return sub.result end
  local rows, pitch, skipped = sub.window.rows, sub.window.pitch, sub.window.skipped
  local run, span = sub.result.count // rows, subgraph.extent(sub) - skipped
  local rest = skipped > 0 and operators.slice(output, 1, skipped, span) or output
  local old = operators.reshape(operators.pad(rest, 1, 0, pitch - run), rows, pitch)
  local whole = operators.add(operators.pad(operators.reshape(sub.result, rows, run), 2, 0, pitch - run, -0.0),
                              operators.pad(operators.slice(old, 2, run, pitch - run), 2, run, 0, -0.0))
  local runs = operators.slice(operators.reshape(whole, -1), 1, 0, span)
  return skipped == 0 and runs or operators.add(operators.pad(runs, 1, skipped, 0, -0.0),
                                                operators.pad(operators.slice(output, 1, 0, skipped), 1, 0, span, -0.0))
end

---The operators but for views, in their order, by the names that the script used.
---@param sub Subgraph
---@return string[]
function subgraph.operators(sub)
  local names, seen = {}, { tensor = true, constant = true }
  for _, node in ipairs(graph.order { sub.result }) do
    local name = node.origin or graph.name(node)
    if not seen[name] and not seen[node.op] and not graph.VIEWS[name] then
      names[#names + 1], seen[name] = name, true
    end
  end
  return names[1] and names or { "copy" }
end

return subgraph
