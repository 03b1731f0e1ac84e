-- Writes a Python expression as Lua of the same meaning. Where the operands' kinds show that Lua's own operator agrees
-- it is used, so that the result reads like the original; otherwise the runtime is called. Only what the parser built
-- is written: no text of the input reaches the output but checked names and quoted strings.
local check = require "tuner.base.check"
local literals = require "tuner.import.literals"
local parse = require "tuner.import.python.parse"
local runtime = require "tuner.script.api.python"

-- A chained comparison repeats its middle operands, so nesting could double the text at each level.
local MAX_TEXT_BYTES = 1 << 20

-- How tightly Lua binds.
local OR, AND, COMPARISON, UNARY, ATOM = 1, 2, 3, 9, 10
local LEVELS = { ["|"] = 4, ["^"] = 5, ["&"] = 6, ["+"] = 7, ["-"] = 7, ["*"] = 8, ["/"] = 8, ["//"] = 8, ["%"] = 8 }
local CALLED = { ["+"] = "add", ["*"] = "multiply", ["**"] = "pow", ["<<"] = "shift_left", [">>"] = "shift_right" }

-- The kind of each function's result, and its least and most arguments.
local FUNCTIONS = {
  abs = { "number", 1, 1 }, all = { "boolean", 1, 1 }, any = { "boolean", 1, 1 }, bool = { "boolean", 1, 1 },
  ceil = { "number", 1, 1 }, float = { "number", 1, 1 }, floor = { "number", 1, 1 }, int = { "number", 1, 1 },
  len = { "number", 1, 1 }, list = { "table", 1, 1 }, log2 = { "number", 1, 1 }, max = { "any", 1, 99 },
  min = { "any", 1, 99 }, pow = { "number", 2, 2 }, range = { "table", 1, 3 }, round = { "number", 1, 1 },
  sorted = { "table", 1, 1 }, sqrt = { "number", 1, 1 }, sum = { "number", 1, 1 },
}
local IN_MATH = { ["math.ceil"] = "ceil", ["math.floor"] = "floor", ["math.log2"] = "log2", ["math.sqrt"] = "sqrt" }

---@class Term a Lua expression
---@field text string
---@field level integer
---@field kind string a Lua type's name, or "any"
---@field most number? a bound on a number's size
---@field least number? a bound below a number that is always above zero

---@class Scope
---@field names table<string, Term>
---@field used table<string, boolean>
---@field may_divide_by_zero boolean?

local translate = {}
local rules = {}

---@param node PythonNode
---@param scope Scope
---@return Term
local function term_of(node, scope)
  local term = rules[node.kind](node, scope)
  if #term.text > MAX_TEXT_BYTES then
    check.fail("it is too long")
  end
  return term
end

---@param term Term
---@param level integer
---@return string
local function within(term, level)
  return term.level < level and "(" .. term.text .. ")" or term.text
end

---@param left Term
---@param operator string
---@param right Term
---@param level integer
---@param kind string
---@return Term
local function infix(left, operator, right, level, kind)
  local left_text = within(left, level == COMPARISON and level + 1 or level)
  return { text = ("%s %s %s"):format(left_text, operator, within(right, level + 1)), level = level, kind = kind }
end

---@param terms Term[]
---@return string
local function listed(terms)
  local texts = {}
  for i, term in ipairs(terms) do
    texts[i] = term.text
  end
  return table.concat(texts, ", ")
end

---@param name string
---@param kind string
---@param ... Term
---@return Term
local function call(name, kind, ...)
  return { text = ("python.%s(%s)"):format(name, listed { ... }), level = ATOM, kind = kind }
end

---@param term Term
---@param argument string?
---@return Term
local function delayed(term, argument)
  return { text = ("function(%s) return %s end"):format(argument or "", term.text), level = 0, kind = "function" }
end

-- What `text` stands for, given every value that it can have.
---@param text string
---@param values any[]
---@return Term
function translate.variable(text, values)
  local term = { text = text, level = text:find("^%-") and UNARY or ATOM, kind = type(values[1]),
                 most = 0, least = math.huge }
  for _, value in ipairs(values) do
    term.kind = term.kind == type(value) and term.kind or "any"
    term.most = math.max(term.most, type(value) == "number" and math.abs(value) or math.huge)
    term.least = term.least and type(value) == "number" and value > 0 and math.min(term.least, value) or nil
  end
  return term
end

---@param value any
---@return Term
function translate.constant(value)
  return translate.variable(literals.value(value), { value })
end

---@param term Term
---@return Term
local function numeric(term)
  return term.kind == "number" and term or call("number", "number", term)
end

---@param term Term
---@return Term
local function negated(term)
  return { text = "not " .. within(term, UNARY), level = UNARY, kind = "boolean" }
end

---@param node PythonNode
---@param scope Scope
---@return Term
local function truth_of(node, scope)
  if node.kind == "logic" then
    return infix(truth_of(node[1], scope), node.value, truth_of(node[2], scope), node.value == "or" and OR or AND,
                 "boolean")
  end
  local term = term_of(node, scope)
  if term.kind == "number" then
    return infix(term, "~=", translate.constant(0), COMPARISON, "boolean")
  end
  return term.kind == "boolean" and term or call("bool", "boolean", term)
end

---@param node PythonNode
---@param scope Scope
---@return Term[]
local function operands_of(node, scope)
  local terms = {}
  for i, operand in ipairs(node) do
    terms[i] = term_of(operand, scope)
  end
  return terms
end

function rules.constant(node)
  return translate.constant(node.value)
end

function rules.name(node, scope)
  scope.used[node.value] = true
  return scope.names[node.value] or check.unknown(node.value, scope.names, "name")
end

function rules.list(node, scope)
  return { text = "{ " .. listed(operands_of(node, scope)) .. " }", level = ATOM, kind = "table" }
end

function rules.index(node, scope)
  return call("index", "any", table.unpack(operands_of(node, scope)))
end

function rules.call(node, scope)
  local name = IN_MATH[node.value] or node.value == "tuple" and "list" or node.value
  local kind, least, most = table.unpack(FUNCTIONS[name] or check.unknown(name, FUNCTIONS, "function"))
  if #node < least or #node > most then
    check.fail("%s with %d arguments is not supported", node.value, #node)
  end
  return call(name, kind, table.unpack(operands_of(node, scope)))
end

function rules.sign(node, scope)
  local operand = term_of(node[1], scope)
  operand = node.value == "~" and call("integer", "number", operand) or numeric(operand)
  return node.value == "+" and operand or
    { text = node.value .. within(operand, ATOM), level = UNARY, kind = "number", most = operand.most }
end

function rules.binary(node, scope)
  local operator, left, right = node.value, table.unpack(operands_of(node, scope))
  local level, are_numbers = LEVELS[operator], left.kind == "number" and right.kind == "number"
  local left_most, right_most = left.most or math.huge, right.most or math.huge
  local most = operator == "*" and left_most * 1.0 * right_most or
    operator == "/" and left_most / (right.least or 0) or left_most + 0.0 + right_most
  if operator == "+" or operator == "*" or operator == "-" then
    if operator ~= "-" and not (are_numbers and most < 2.0 ^ 63) then
      return call(CALLED[operator], are_numbers and "number" or "any", left, right)
    end
  elseif not level then
    scope.may_divide_by_zero = scope.may_divide_by_zero or operator == "**" and not left.least and not right.least
    return call(CALLED[operator], "number", left, right)
  elseif level < LEVELS["+"] then
    left, right = call("integer", "number", left), call("integer", "number", right)
    return infix(left, operator == "^" and "~" or operator, right, level, "number")
  elseif not right.least then
    scope.may_divide_by_zero, right = true, call("divisor", "number", right)
  end
  local term = infix(numeric(left), operator, numeric(right), level, "number")
  term.most = most
  if left.least and right.least then
    local least = ({ ["+"] = left.least, ["*"] = left.least * right.least, ["/"] = left.least / right_most,
                     ["//"] = left.least // right_most })[operator]
    term.least = least and least > 0 and least or nil
  end
  return term
end

---@param left Term
---@param operator string
---@param right Term
---@return Term
local function comparison(left, operator, right)
  if operator:find("in") then
    local found = call("contains", "boolean", right, left)
    return operator == "in" and found or negated(found)
  elseif left.kind == right.kind and (left.kind == "number" or left.kind == "string") then
    return infix(left, operator == "!=" and "~=" or operator, right, COMPARISON, "boolean")
  elseif operator == "==" or operator == "!=" then
    local equal = call("equal", "boolean", left, right)
    return operator == "==" and equal or negated(equal)
  end
  return infix(call("ordered", "any", left), operator, call("ordered", "any", right), COMPARISON, "boolean")
end

function rules.compare(node, scope)
  local operands, chain = operands_of(node, scope), nil
  for i, operator in ipairs(node.operators) do
    local link = comparison(operands[i], operator, operands[i + 1])
    chain = chain and infix(chain, "and", link, AND, "boolean") or link
  end
  return chain
end

rules["not"] = function(node, scope)
  return negated(truth_of(node[1], scope))
end

function rules.logic(node, scope)
  local left, right = table.unpack(operands_of(node, scope))
  return call("unless", left.kind == right.kind and left.kind or "any", translate.constant(node.value == "or"), left,
              delayed(right))
end

-- Each branch is a list of one, since Lua's `c and a or b` goes wrong when `a` is false.
rules["if"] = function(node, scope)
  local yes, no = term_of(node[2], scope), term_of(node[3], scope)
  return { text = ("(%s and { %s } or { %s })[1]"):format(within(truth_of(node[1], scope), AND), yes.text, no.text),
           level = ATOM, kind = yes.kind == no.kind and yes.kind or "any" }
end

function rules.comprehension(node, scope)
  local outer = scope.names
  local function from_clause(position)
    local clause = node.clauses[position]
    if not clause then
      return rules.list({ node[1] }, scope)
    elseif not clause.name then
      local condition = within(truth_of(clause.node, scope), AND)
      return { text = ("%s and %s or {}"):format(condition, within(from_clause(position + 1), AND + 1)), level = OR,
               kind = "table" }
    end
    local list, variable = term_of(clause.node, scope), "each_" .. clause.name:gsub("%.", "_")
    scope.names = check.strict(scope.names, "name")
    scope.names[clause.name] = { text = variable, level = ATOM, kind = "any" }
    return call("collect", "table", list, delayed(from_clause(position + 1), variable))
  end
  local term = from_clause(1)
  scope.names = outer
  return term
end

-- Lua for `source`, and what it used.
---@param source string
---@param names table<string, Term>
---@param as_truth boolean? gives true or false, as `if` would take it
---@return Term, Scope
function translate.expression(source, names, as_truth)
  local scope = { names = names, used = {} }
  return (as_truth and truth_of or term_of)(parse(source), scope), scope
end

-- The value of `source`, where each name stands for one value.
---@param source string
---@param values table<string, any>
---@param as_truth boolean?
---@return any
function translate.value(source, values, as_truth)
  local names = {}
  for name, value in next, values do
    names[name] = translate.variable(("values[%s]"):format(literals.value(name)), { value })
  end
  local text = translate.expression(source, names, as_truth).text
  local chunk = load("return " .. text, "=", "t", { python = runtime, values = values })
  return (chunk or check.fail("it is too long"))()
end

return translate
