-- Products of the same rows with several weights, such as queries, keys and values, become slices of one product with
-- the weights side by side. That is done only where a template reads each weight where it lies.
local graph = require "tuner.graph.graph"
local operators = require "tuner.graph.operators"
local products = require "tuner.graph.products"

local sibling_products = {}

-- Up to so many rows, a launch costs more than any operator that has to leave an epilogue.
local FEW_ROWS = 16

---@alias Users table<Node, Node[]> an output counts as its own user

---@param roots Node[]
---@param order Node[]
---@return Users
local function users_in(roots, order)
  local users = {}
  for _, node in ipairs(order) do
    users[node] = {}
    for _, input in ipairs(node.inputs) do table.insert(users[input], node) end
  end
  for _, root in ipairs(roots) do table.insert(users[root], root) end
  return users
end

---@param product Node
---@param users Users
---@return Node biased, Node? bias the product with the vector that is added to it at once, if any
local function with_bias(product, users)
  local sum = #users[product] == 1 and users[product][1]
  local bias = sum and sum.attributes.formula == "add" and sum.inputs[1] == product and sum.inputs[2]
  local is_vector = bias and bias.tensor and bias.type == product.type and #bias.shape == 1
  if is_vector and bias.count == product.shape[2] then return sum, bias end
  return product
end

---The nodes that would be a product's epilogue, as far as each has one user.
---@param node Node
---@param users Users
---@return table<Node, boolean> maps among them, but for casts. An output counts as one, since it would need a copy
local function followers(node, users)
  local maps = {}
  while #users[node] == 1 do
    local user = users[node][1]
    if user.count ~= node.count or user.op ~= "map" and not graph.VIEWS[user.op] and user ~= node then break end
    maps[user] = (user == node or user.op == "map" and user.attributes.formula ~= "cast") or nil
    if user == node then break end
    node = user
  end
  return maps
end

---The siblings that lose no epilogue by being joined: a pair that meets in a gate, or those that have none.
---@param siblings Node[]
---@param users Users
---@return Node[]
local function joinable(siblings, users)
  local bare, owners = {}, {}
  for _, product in ipairs(siblings) do
    local maps = followers((with_bias(product, users)), users)
    for map in pairs(maps) do
      if owners[map] and #siblings == 2 then return siblings end
      owners[map] = product
    end
    bare[#bare + 1] = (not next(maps) or product.shape[1] <= FEW_ROWS) and product or nil
  end
  return bare
end

---@param siblings Node[]
---@param rows Node what stands for their first operand
---@param users Users
---@return Node product, table<Node, Node> slices by the nodes that they replace
local function joined(siblings, rows, users)
  local weights, biases, ends, slices, start = {}, {}, {}, {}, 0
  for i, product in ipairs(siblings) do
    weights[i], ends[i], biases[i] = product.inputs[2], with_bias(product, users)
  end
  local product, has_bias = products.matmul(rows, operators.concat(weights, 2)), next(biases) ~= nil
  for i, sibling in ipairs(has_bias and siblings or {}) do
    biases[i] = biases[i] or operators.cast(operators.full(0, sibling.shape[2]), sibling.type)
  end
  local whole = has_bias and operators.add(product, operators.concat(biases, 1)) or product
  for _, node in ipairs(ends) do
    slices[node], start = operators.slice(whole, 2, start, node.shape[2]), start + node.shape[2]
  end
  return product, slices
end

---@param roots Node[] in which equal nodes are one
---@param is_taken_apart fun(node: Node): boolean whether a template takes the nodes behind one with it
---@return Node[]
function sibling_products.merge(roots, is_taken_apart)
  local order, groups, done = graph.order(roots), {}, {}
  local users = users_in(roots, order)
  for _, node in ipairs(order) do
    local siblings = {}
    for _, user in ipairs(users[node]) do
      siblings[#siblings + 1] = user.op == "matmul" and #user.shape == 2 and user.inputs[2] ~= node and user or nil
    end
    siblings = siblings[2] and joinable(siblings, users) or {}
    groups[node] = siblings[2] and is_taken_apart((joined(siblings, node, users))) and siblings or nil
  end
  if not next(groups) then return roots end
  for _, node in ipairs(order) do
    local is_changed = false
    for _, input in ipairs(node.inputs) do is_changed = is_changed or done[input] ~= input end
    done[node] = done[node] or is_changed and graph.copy_until(node, done) or node
    for old, slice in pairs(groups[node] and select(2, joined(groups[node], done[node], users)) or {}) do
      done[old] = slice
    end
  end
  local result = {}
  for i, root in ipairs(roots) do result[i] = done[root] end
  return result
end

return sibling_products
