-- Parses the Python expressions that tuning files hold into trees. What it does not know is an error that names it.
local check = require "tuner.base.check"

-- Real conditions nest less than ten deep; Lua's own compiler stops at 200.
local MAX_DEPTH = 40

local KEYWORDS = { ["and"] = true, ["or"] = true, ["not"] = true, ["in"] = true, ["if"] = true, ["else"] = true,
                   ["for"] = true, is = true, lambda = true, None = true, import = true }
local COMPARISONS = { ["<"] = true, ["<="] = true, [">"] = true, [">="] = true, ["=="] = true, ["!="] = true,
                      ["in"] = true }
local BINDING = { ["|"] = 1, ["^"] = 2, ["&"] = 3, ["<<"] = 4, [">>"] = 4, ["+"] = 5, ["-"] = 5, ["*"] = 6, ["/"] = 6,
                  ["//"] = 6, ["%"] = 6 }
local ESCAPES = { n = "\n", t = "\t", ["\\"] = "\\", ["'"] = "'", ['"'] = '"' }

---@class PythonNode its operands are its elements
---@field kind "constant"|"name"|"list"|"comprehension"|"call"|"index"|"sign"|"binary"|"compare"|"not"|"logic"|"if"
---@field value any a constant, a name or an operator
---@field operators string[]? of a chain of comparisons
---@field clauses { name: string?, node: PythonNode }[]? each `for NAME in` and `if` of a comprehension
---@field [integer] PythonNode

---@class PythonToken
---@field text string
---@field kind "constant"|"name"|"mark"|"end"
---@field value any

---@param text string
---@param at integer
---@return PythonToken
local function number_at(text, at)
  local written = text:match("^0[xXbBoO][%w_]*", at) or text:match("^[%d_.]+[eE][+-]%d+", at) or
    text:match("^[%w_.]+", at)
  local digits = written:gsub("_", ""):lower()
  local base = ({ ["0x"] = 16, ["0b"] = 2, ["0o"] = 8 })[digits:sub(1, 2)]
  local value = base and tonumber(digits:sub(3), base) or not base and tonumber(digits)
  if not value or digits:find("^0+[1-9]%d*$") then
    check.fail("'%s' is not a number", written)
  elseif base and (#digits - 2) * math.log(base, 2) > 62 or digits:find("^%d+$") and math.type(value) == "float" then
    check.fail("%s is too large: integers must fit 64 bits", written)
  end
  return { text = written, kind = "constant", value = value }
end

---@param text string
---@param at integer
---@return PythonToken
local function string_at(text, at)
  local quote, last, characters = text:sub(at, at), at + 1, {}
  while text:sub(last, last) ~= quote do
    local character = text:sub(last, last)
    if character == "" then
      check.fail("a string is not closed")
    elseif character == "\\" then
      last = last + 1
      character = ESCAPES[text:sub(last, last)] or check.fail("the escape \\%s is not supported", text:sub(last, last))
    end
    characters[#characters + 1], last = character, last + 1
  end
  return { text = text:sub(at, last), kind = "constant", value = table.concat(characters) }
end

---@param text string
---@param at integer
---@return PythonToken
local function token_at(text, at)
  local word = text:match("^[%a_][%w_.]*", at)
  if word == "True" or word == "False" then
    return { text = word, kind = "constant", value = word == "True" }
  elseif word then
    return { text = word, kind = KEYWORDS[word] and "mark" or "name" }
  elseif text:find("^%.?%d", at) then
    return number_at(text, at)
  elseif text:find("^['\"]", at) then
    return string_at(text, at)
  end
  local pair = text:sub(at, at + 1)
  local is_pair = #pair == 2 and (BINDING[pair] or COMPARISONS[pair] or pair == "**" or pair == "&&" or pair == "||")
  return { text = is_pair and pair or text:match("^.[\x80-\xBF]*", at), kind = "mark" }
end

---@class PythonParser
---@field tokens PythonToken[]
---@field at integer
---@field depth integer
local Parser = {}

---@return string? mark the next token, if it is punctuation or a keyword
function Parser:mark()
  local token = self.tokens[self.at]
  return token.kind == "mark" and token.text or nil
end

---@param mark string
---@return boolean
function Parser:accept(mark)
  local found = self:mark() == mark
  self.at = self.at + (found and 1 or 0)
  return found
end

function Parser:refuse()
  local token = self.tokens[self.at]
  check.fail(token.kind == "end" and "it ends too early" or "'%s' is unexpected or not supported here", token.text)
end

---@param mark string
function Parser:expect(mark)
  if not self:accept(mark) then
    self:refuse()
  end
end

---@param rule fun(parser: PythonParser): PythonNode
---@return PythonNode
function Parser:nested(rule)
  self.depth = self.depth + 1
  if self.depth > MAX_DEPTH then
    check.fail("it nests deeper than the limit of %d", MAX_DEPTH)
  end
  local node = rule(self)
  self.depth = self.depth - 1
  return node
end

---@param element PythonNode
---@return PythonNode
function Parser:comprehension(element)
  local clauses = {}
  while self:mark() == "for" or self:mark() == "if" do
    local name
    if not self:accept("if") then
      self:expect("for")
      name = self.tokens[self.at].kind == "name" and self.tokens[self.at].text or self:refuse()
      self.at = self.at + 1
      self:expect("in")
    end
    clauses[#clauses + 1] = { name = name, node = self:nested(Parser.disjunction) }
  end
  return { kind = "comprehension", clauses = clauses, element }
end

-- What stands between brackets, and whether it has a comma.
---@param closer string
---@return PythonNode, boolean
function Parser:items(closer)
  local list, has_comma = { kind = "list" }, false
  while not self:accept(closer) do
    list[#list + 1] = self:nested(Parser.expression)
    if #list == 1 and self:mark() == "for" then
      list = self:comprehension(list[1])
    elseif self:accept(",") then
      has_comma = true
    end
    if self:mark() ~= closer and (list.clauses or self.tokens[self.at - 1].text ~= ",") then
      self:refuse()
    end
  end
  return list, has_comma
end

---@return PythonNode
function Parser:atom()
  local token = self.tokens[self.at]
  if self:accept("[") then
    return (self:items("]"))
  elseif self:accept("(") then
    local list, has_comma = self:items(")")
    return list.kind == "list" and #list == 1 and not has_comma and list[1] or list
  elseif token.kind ~= "constant" and token.kind ~= "name" then
    self:refuse()
  end
  self.at = self.at + 1
  if token.kind == "constant" then
    return { kind = "constant", value = token.value }
  elseif not self:accept("(") then
    return { kind = "name", value = token.text }
  end
  local arguments = self:items(")")
  return { kind = "call", value = token.text, table.unpack(arguments.clauses and { arguments } or arguments) }
end

---@return PythonNode
function Parser:factor()
  local sign = self:mark()
  if self:accept("-") or self:accept("+") or self:accept("~") then
    return { kind = "sign", value = sign, self:nested(Parser.factor) }
  end
  local node = self:atom()
  while self:accept("[") do
    node = { kind = "index", node, self:nested(Parser.expression) }
    self:expect("]")
  end
  return self:accept("**") and { kind = "binary", value = "**", node, self:nested(Parser.factor) } or node
end

---@param least integer the loosest binding to take
---@return PythonNode
function Parser:arithmetic(least)
  local node = self:factor()
  while (BINDING[self:mark()] or 0) >= least do
    local operator = self.tokens[self.at].text
    self.at = self.at + 1
    node = { kind = "binary", value = operator, node, self:arithmetic(BINDING[operator] + 1) }
  end
  return node
end

---@return PythonNode
function Parser:negation()
  if self:accept("not") then
    return { kind = "not", self:nested(Parser.negation) }
  end
  local chain = { kind = "compare", operators = {}, self:arithmetic(1) }
  while COMPARISONS[self:mark()] or self:mark() == "not" do
    local operator = self:accept("not") and "not in" or self.tokens[self.at].text
    self:expect(operator == "not in" and "in" or operator)
    chain.operators[#chain], chain[#chain + 1] = operator, self:arithmetic(1)
  end
  return #chain == 1 and chain[1] or chain
end

---@param word "and"|"or"
---@param operand fun(parser: PythonParser): PythonNode
---@return PythonNode
function Parser:logic(word, operand)
  local node = operand(self)
  while self:accept(word) do
    node = { kind = "logic", value = word, node, operand(self) }
  end
  return node
end

---@return PythonNode
function Parser:disjunction()
  return self:logic("or", function() return self:logic("and", Parser.negation) end)
end

---@return PythonNode
function Parser:expression()
  local node = self:disjunction()
  if not self:accept("if") then
    return node
  end
  local condition = self:disjunction()
  self:expect("else")
  return { kind = "if", condition, node, self:nested(Parser.expression) }
end

-- A list without its brackets, as in "1, 2, 4", is a tuple.
---@param text string
---@return PythonNode
return function(text)
  local tokens, at = {}, text:find("%S")
  while at do
    tokens[#tokens + 1] = token_at(text, at)
    at = text:find("%S", at + #tokens[#tokens].text)
  end
  tokens[#tokens + 1] = { text = "", kind = "end" }
  local parser = setmetatable({ tokens = tokens, at = 1, depth = 0 }, { __index = Parser })
  local tuple, has_comma = { kind = "list", parser:expression() }, false
  while parser:accept(",") do
    has_comma = true
    tuple[#tuple + 1] = parser.at < #tokens and parser:expression() or nil
  end
  if parser.at < #tokens then
    parser:refuse()
  end
  return has_comma and tuple or tuple[1]
end
