-- kernels/templates/attention/prepare.cuh: the launch before a family's own, where one is needed.
local form = require "templates.attention.form"

local BLOCK, QUERY_TILE = 256, 64

---@class Wishes
---@field stacks string[] which of "q", "k" and "v" must lie in memory
---@field keys integer in a tile
---@field pitch integer of a copy of the queries or keys
---@field value_pitch integer
---@field parts? integer of a copy that is scaled into fp16
---@field queries? integer in a tile of the mask, if that is to be surveyed
---@field counters? Buffer to be cleared

---@class Prepared
---@field q Placed?
---@field k Placed?
---@field v Placed?
---@field largest table<string, Buffer> of each tile
---@field classes Buffer?
---@field bits Buffer?
---@field step Step?

---@param problem Problem
---@param wishes Wishes
---@param device Values
---@return Prepared
return function(problem, wishes, device)
  local s, code, parts = problem.sizes, problem:functors(), wishes.parts or 1
  local prepared, blocks, tiles_of = { largest = {} }, 0, {}
  local measures = { q = wishes.parts, k = wishes.parts or wishes.queries and problem.kind == form.ADDED,
                     v = wishes.parts or wishes.queries }
  local defines = problem:defines {
    SCALED = wishes.parts ~= nil, PARTS = parts, SURVEYS = wishes.queries ~= nil, QUERIES = wishes.queries or 0,
    KEYS = wishes.keys, PITCH = wishes.pitch, VALUE_PITCH = wishes.value_pitch, PACKS_Q = false, PACKS_K = false,
    PACKS_V = false, MEASURES_K = not not measures.k, MEASURES_V = not not measures.v,
  }
  for _, name in ipairs(wishes.stacks) do
    local stack, copy = problem[name], nil
    local tiles = stack.count * ceil_div(stack.rows, name == "q" and QUERY_TILE or wishes.keys)
    local row = parts * (name == "v" and wishes.value_pitch or wishes.pitch)
    prepared[name] = problem:in_place(stack)
    if not prepared[name] then
      copy, defines["PACKS_" .. name:upper()] = scratch("u16", stack.count, stack.rows, row), true
      prepared[name] = { address = copy, heads = 1, strides = { stack.rows * row, row, row }, columns = row }
    end
    if copy or measures[name] then
      prepared.largest[name] = measures[name] and scratch("f32", tiles) or nil
      local padded = stack.columns % 8 > 0 and ref.pad(stack.own, 3, 0, -stack.columns % 8) or stack.own
      code:load("load_" .. name, padded, { shape = padded.shape, width = 8 })
      tiles_of[name], blocks = { tiles, copy or nullptr, prepared.largest[name] or nullptr }, blocks + tiles
    end
  end
  if wishes.queries then
    local tiles = problem.mask.count * ceil_div(s.queries, wishes.queries) * ceil_div(s.keys, wishes.keys)
    prepared.classes, blocks = scratch("u8", tiles), blocks + tiles
    prepared.bits = problem.kind == form.SELECTING and scratch("u32", tiles, 4 * wishes.queries) or nil
  end
  local none = { 0, nullptr, nullptr }
  prepared.step = (blocks > 0 or wishes.counters) and launch {
    code = code:source "templates/attention/prepare.cuh", kernel = "attention_prepare", grid = math.max(1, blocks),
    block = BLOCK, dependent = device.arch >= 90, defines = defines,
    args = problem:arguments(tiles_of.q or none, tiles_of.k or none, tiles_of.v or none, {
      problem.mask and problem.mask.group or 1, prepared.classes or nullptr, prepared.bits or nullptr,
      wishes.counters or nullptr, s.queries, s.keys,
    }),
  } or nil
  return prepared
end
