-- The positions of the largest or least elements of each line, in order: from a few to a whole sort.
local statistics = require "templates.statistics"
local teams = require "templates.teams"

-- A team finds one rank after the other, and each takes a time that grows with the line.
local MOST_RANKS, MOST_RANKS_TIMES_LENGTH = 64, 1 << 18
local MERGE_BLOCK = 128

---@param code Functors
---@param access Access
---@param region Region
---@return table<string, any> macros
local function add_results(code, access, region)
  local results = { shape = { access.shape[1], region.match.ranks, access.shape[3] },
                    width = access.along == 3 and access.width or 1 }
  code:epilogue("finish", results)
  code:store("store", results)
  return { RANKS = region.match.ranks, LARGEST = region.anchor.attributes.largest }
end

local template = teams.template {
  name = "topk",
  operand = function(region) return region.operands[1] end,
  functors = add_results,
}

function template.families.teams.constraints.has_few_ranks(shape, region, device)
  return region.match.ranks <= MOST_RANKS and
    (region.match.ranks * shape.length <= MOST_RANKS_TIMES_LENGTH or shape.outer * shape.inner >= device.sm_count)
end

---@param p table<string, any>
---@param s table<string, integer>
---@param region Region
---@param device table
---@return Step[]
local function plan_merges(p, s, region, device)
  local code, access, lines = region:functors(), { shape = { s.outer, s.length, s.inner } }, s.outer * s.inner
  local span, is_wide = math.min(2 * p.block, teams.power_of_two(s.length)), region.match.arithmetic == "f64"
  local function slots() return lines * ceil_div(s.length, span) * math.min(span, region.match.ranks) end
  local function storage() return span < s.length and scratch(is_wide and "u64" or "u32", slots(), 2) or nullptr end
  code:load("load", region.operands[1], access)
  if lines * s.length >= 1 << 30 then code:widen_indices() end -- ragged runs may double the slots
  local defines = add_results(code, access, region)
  defines.BLOCK, defines.WAYS, defines.FIRST_RUN = p.block, p.ways, span
  defines.LENGTH, defines.INNER, defines.TERM = s.length, s.inner, is_wide and "double" or "float"
  local source, steps, from = code:source "templates/sort.cuh", {}, storage()
  local function add(kernel, grid, block, args)
    table.move(region.arguments, 1, #region.arguments, #args + 1, args)
    steps[#steps + 1] = launch { code = source, kernel = kernel, grid = grid, block = block, args = args,
                                 defines = defines, dependent = device.arch >= 90 }
  end
  add("sort_runs", ceil_div(lines * round_up(s.length, span), 2 * p.block), p.block, { i64(lines), from })
  while span < s.length do
    local grid, args = ceil_div(slots(), MERGE_BLOCK), { i64(lines), i64(span), from }
    span = span * p.ways
    from = storage()
    args[4] = from
    add("merge_runs", grid, MERGE_BLOCK, args)
  end
  return steps
end

template.families.merges = {
  params = { block = { 128, 256, 512, 1024 }, ways = { 2, 4, 8, 16 } },
  constraints = { ways_matter = function(block, ways, length) return ways == 8 or length > 4 * block end },
  default = function(s)
    return { block = math.min(1024, math.max(128, teams.power_of_two(s.length) // 2)), ways = 8 }
  end,
  hints = { { block = 512, ways = 4 }, { block = 256, ways = 8 }, { block = 1024, ways = 16 } },
  plan = plan_merges,
}

---@param node Node
---@param context table
---@return TeamMatch?
function template.match(node, context)
  local x, dim = node.inputs[1], node.attributes.dim
  if node.op ~= "topk" or x.shape[dim] >= 1 << 31 then return nil end
  return { sizes = statistics.sizes(x.shape, dim), fuses_before = true, fuses_after = true, state_terms = 4,
           ranks = node.shape[dim], arithmetic = context.arithmetic(x) }
end

return template
