-- Reads a graph file, which docs/formats.md describes, into a reference made of `ref` operators.
local check = require "tuner.base.check"
local elements = require "tuner.script.api.elements"
local generated = require "tuner.script.api.generated"
local native = require "native"
local ref = require "tuner.graph.ref"
local types = require "tuner.graph.types"

local FORMAT, VERSION = "tunefork-graph", 1
local WORDS = { inf = math.huge, ["-inf"] = -math.huge }
local MAX_RANK, MAX_COUNT = 16, 2 ^ 50
local MAX_ARGUMENTS = MAX_RANK + 1

local graph_files = {}

---@param shape integer[]
---@return string
local function shown(shape)
  return "[" .. table.concat(shape, ", ") .. "]"
end

---@param given any
---@param actual integer[]
---@param what string
local function check_shape(given, actual, what)
  for _, size in ipairs(check.list(given, "a shape")) do
    check.whole(size, "a size", 1)
  end
  if shown(given) ~= shown(actual) then
    check.fail("%s has the shape %s, but the file gives it %s", what, shown(actual), shown(given))
  end
end

-- Beyond these, the arithmetic on indices could overflow.
---@param shape integer[]
local function check_size(shape)
  local count = 1.0
  for _, size in ipairs(shape) do
    count = count * check.whole(size, "a size of its result", 1)
  end
  if count > MAX_COUNT or #shape > MAX_RANK then
    check.fail("its result is past the limit of 2^50 elements in %d dimensions", MAX_RANK)
  end
end

-- A script may narrow or widen a tensor, but fractions and integers do not mean the same to every operator.
---@param entry table of the file's inputs or outputs
---@param t table<string, Buffer>
---@return string name, Buffer
local function tensor_of(entry, t)
  local name = check.type(entry.name, "string", "a tensor's name")
  local tensor, what = t[name], ("the tensor '%s'"):format(name)
  check_shape(entry.shape, tensor.shape, what)
  check.choice(entry.type, elements.names, "element type")
  if types.is_float(entry.type) ~= types.is_float(tensor.type) then
    check.fail("%s is of %s, but the file gives it %s", what, tensor.type, entry.type)
  end
  return name, tensor
end

---@param item any
---@param named table<string, any> the values so far
---@param depth integer
---@return any
local function decoded(item, named, depth)
  if type(item) == "string" and item:find("^[%%@]") then
    return named[item] or check.fail("%s is not defined before this", item)
  elseif type(item) ~= "table" then
    return WORDS[item] or item
  elseif depth == 0 then
    check.fail("its arguments are nested too deep")
  end
  local result = {}
  for key, member in next, item do
    result[key] = decoded(member, named, depth - 1)
  end
  return result
end

---@param node any
---@param named table<string, any>
local function add_node(node, named)
  local op = check.type(check.type(node, "table", "it").op, "string", "op")
  local operator = ref[op] or
    check.fail("'%s' is no operator of this release; the file is damaged, or from a newer one", op)
  local args = decoded(check.list(node.args, "args"), named, 3)
  local count = #args
  if count > MAX_ARGUMENTS then
    check.fail("no operator takes %d arguments", count)
  end
  for i = 1, count do
    args[i] = args[i] or nil
  end
  local results = { operator(table.unpack(args, 1, count)) }
  if #check.strings(check.list(node.results, "results"), "results") ~= #results then
    check.fail("%s has %d results, not %d", op, #results, #node.results)
  end
  for i, name in ipairs(node.results) do
    if named[name] or not name:find("^%%") then
      check.fail("a result needs a new name that starts with %%, not '%s'", name)
    elseif node.shapes ~= nil then
      check_shape(check.list(node.shapes, "shapes")[i], results[i].shape, "its result")
    end
    check_size(results[i].shape)
    named[name] = results[i]
  end
end

-- Calls `step`, and says where its errors arose.
---@param place fun(): string
---@param step function
---@return any
local function at(place, step)
  local ok, result = pcall(step)
  if ok then
    return result
  end
  native.enforce_limits()
  -- A file can pass what no script would, and an operator then trips where it has no check.
  result = result:find("^tunefork:") and "its arguments do not suit the operator" or result
  return error(result == "not enough memory" and result or ("%s: %s"):format(place(), result), 0)
end

---@param path string
---@return table
local function read(path)
  local text = native.read_text(path)
  return at(function() return path end, function()
    local is_json, file = pcall(native.parse_json, text)
    if not is_json then
      check.fail("the graph file is damaged: %s", file)
    elseif type(file) ~= "table" or file.format ~= FORMAT then
      check.fail("this is not a %s file", FORMAT)
    elseif check.whole(file.version, "its version", 1) > VERSION then
      check.fail("this is version %d of %s, and this release reads up to %d; use a newer one", file.version, FORMAT,
                 VERSION)
    end
    for _, part in ipairs { "inputs", "nodes", "outputs" } do
      for _, entry in ipairs(check.list(file[part], part)) do
        check.type(entry, "table", "each of " .. part)
      end
    end
    return file
  end)
end

-- The function that a task takes as its `reference`.
---@param path string
---@return fun(t: table<string, Buffer>): table<string, any>
function graph_files.graph(path)
  local file = read(check.type(path, "string", "the graph file's path"))
  generated.allow_for(#file.nodes)
  return function(t)
    local named, outputs, number = {}, {}, nil
    local function place()
      local node = file.nodes[number]
      local origin = node and type(node.at) == "string" and ", from " .. node.at or ""
      return node and ("%s, node %d%s"):format(path, number, origin) or path
    end
    return at(place, function()
      for _, input in ipairs(file.inputs) do
        local name, tensor = tensor_of(input, t)
        named["@" .. name] = tensor
      end
      for i, node in ipairs(file.nodes) do
        number = i
        add_node(node, named)
      end
      number = nil
      for _, output in ipairs(file.outputs) do
        local name = tensor_of(output, t)
        if outputs[name] then
          check.fail("the output '%s' is given twice", name)
        end
        local value = check.type(output.value, "string", "an output's value")
        outputs[name] = named[value] or check.fail("the output '%s' is %s, which is not defined", name, value)
      end
      return outputs
    end)
  end
end

return graph_files
