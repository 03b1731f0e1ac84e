-- What kernels/templates/conv/finisher.cuh needs of a family that runs a convolution with stages after it (see
-- stages.lua), and the functors and macros that it takes.
local stages = require "templates.conv.stages"
local statistics = require "templates.statistics"

local finisher = {}

---@class Needs
---@field all_filters boolean a box holds every filter
---@field whole_rows boolean and whole rows
---@field multiples integer[] of which its depth, height and width are multiples
---@field allows_steps boolean where that multiple is 1, its layers or rows may be those of one phase
---@field covered integer[] the outputs in each of those that reach the result
---@field instructions number for each output of the convolution
---@field written integer numbers that are stored

---@alias OutputBox { filters: integer, depth: integer, height: integer, width: integer, steps: integer[] }

local MOST_WIDTH, FORM_BYTES, STAGE_BYTES = 4, 8, 32
local PLACES_IN_A_PART, MOST_MERGERS = 512, 1024
-- For each term of a stage, of an elementwise operator, and of a value that is stored.
local INSTRUCTIONS = { pool = 3, channels = 6, normalise_channels = 14, normalise_rows = 14, planes = 8 }
local OPERATOR_INSTRUCTIONS, STORE_INSTRUCTIONS = 3, 6

---@param region Region
---@return Needs? nothing if only elementwise operators follow
function finisher.needs(region)
  local conv, list = region.anchor, region.match.stages
  if not list then return nil end
  local needs = { all_filters = false, whole_rows = false, multiples = { 1, 1, 1 }, covered = stages.places_of(conv),
                  allows_steps = true, instructions = 0 }
  local share = 1
  for _, stage in ipairs(list) do
    needs.all_filters = needs.all_filters or stage.kind == "channels" or stage.kind == "normalise_channels"
    needs.whole_rows = needs.whole_rows or stage.kind == "normalise_rows"
    needs.instructions = needs.instructions +
      share * (INSTRUCTIONS[stage.kind] + OPERATOR_INSTRUCTIONS * stage.operators)
    for dim, size in ipairs(stage.window or {}) do
      needs.multiples[dim], share = needs.multiples[dim] * size, share / size
    end
    share = stage.kind == "channels" and share / conv.shape[2] or stage.kind == "planes" and not stage.keeps_terms
      and 0 or share
  end
  for dim = 1, needs.whole_rows and 2 or 3 do
    needs.covered[dim] = needs.covered[dim] - needs.covered[dim] % needs.multiples[dim]
  end
  needs.instructions, needs.written = needs.instructions + share * STORE_INSTRUCTIONS, math.ceil(share * conv.count)
  return needs
end

---@param region Region
---@return integer
local function filters_of(region)
  return region.anchor.shape[2] // region.anchor.attributes.groups
end

---@param region Region
---@return integer filters that a functor takes at once
local function width_of(region)
  return math.min(MOST_WIDTH, filters_of(region) & -filters_of(region))
end

---@param region Region
---@param box OutputBox
---@return integer the filters of a box that the stages take
local function channels_of(region, box)
  return math.min(box.filters, filters_of(region))
end

---A box and the tensor, where a stage finds them.
---@class Level
---@field grid string its type in box.cuh
---@field rows integer in the box
---@field count integer places in the box
---@field places integer[] of the tensor

---@param region Region
---@param box OutputBox
---@return Level[] one for each stage, and one for what the last makes
local function levels_of(region, box)
  local levels, window, list = {}, { 1, 1, 1 }, region.match.stages
  for i = 1, #list + 1 do
    local rows, places = box.depth // window[1] * (box.height // window[2]), stages.places_of(region.anchor)
    levels[i] = { grid = ("Grid<%d, %d, %d>"):format(table.unpack(window)), rows = rows,
                  count = rows * (box.width // window[3]), places = places }
    for dim, size in ipairs(window) do
      places[dim], window[dim] = places[dim] // size, size * (list[i] and list[i].window and list[i].window[dim] or 1)
    end
  end
  return levels
end

---@param level Level
---@return integer
local function parts_of(level)
  return ceil_div(level.count, PLACES_IN_A_PART)
end

---@param region Region
---@param box OutputBox
---@return string[] types, integer shared_bytes
local function stage_types(region, box)
  local types, bytes, list, levels = {}, 0, region.match.stages, levels_of(region, box)
  local filters = channels_of(region, box)
  local function add(shared_bytes, format, ...)
    types[#types + 1], bytes = format:format(...), bytes + round_up(shared_bytes, STAGE_BYTES) + STAGE_BYTES
  end
  for i, stage in ipairs(list) do
    local level, grid = levels[i], levels[i].grid
    add(0, "Terms<%d, %s>", i, grid)
    if i > 1 and list[i - 1].window then add(4 * filters * level.count, "Keep<%s>", grid) end
    if stage.kind == "pool" then
      add(0, "Pool<Kind::%s, %d, %d, %d, %d>", stage.state, stage.divisor, table.unpack(stage.window))
    elseif stage.kind == "normalise_channels" then
      add(FORM_BYTES * level.count, "NormaliseChannels<%s, %s, %s>", grid, stage.state, stage.form)
    elseif stage.kind == "normalise_rows" then
      add(FORM_BYTES * filters * level.rows, "NormaliseRows<%s, %d, %s, %s>", grid, level.places[3], stage.state,
          stage.form)
    elseif stage.kind == "channels" then
      add(0, "ReduceChannels<%s>", grid)
    else
      add(0, "ReducePlanes<%s, %d, %s>", grid, parts_of(level), stage.keeps_terms or false)
    end
  end
  local last = list[#list]
  if last.window or last.form then add(0, "Store<%s, %d>", levels[#levels].grid, last.window and 4 or 16) end
  return types, bytes
end

---@param region Region
---@param box OutputBox
---@return integer at least the size of Finisher::Shared
function finisher.shared_bytes(region, box)
  return (select(2, stage_types(region, box)))
end

---@param last Stage
---@return Values the macros of statistics.cuh
local function statistic_defines(last)
  local defines = statistics.defines(last.window and { state = "Powers", divisor = 1 } or
                                       { state = last.state, divisor = last.divisor or 1 })
  defines.TERM, defines.LENGTH = "float", 0
  return defines
end

---Adds the functors and the macros.
---@param code Functors
---@param defines Values
---@param region Region
---@param box OutputBox
function finisher.add(code, defines, region, box)
  local list, levels, conv = region.match.stages, levels_of(region, box), region.anchor
  local function access(level, given)
    return { shape = { conv.shape[1], conv.attributes.groups, filters_of(region), table.unpack(level.places) },
             along = 3, width = width_of(region), given = given }
  end
  for i, stage in ipairs(list) do code:load("terms" .. i, stage.terms, access(levels[i], { stage.given })) end
  local last, level = list[#list], levels[#levels]
  if last.keeps_terms then
    code:store("store", { shape = { region.pattern.count } })
  elseif last.kind ~= "planes" then
    local results = last.kind == "channels" and { shape = { conv.shape[1], table.unpack(level.places) } } or
      access(level)
    code:epilogue("finish", results)
    code:store("store", results)
  end
  for name, value in pairs(statistic_defines(last)) do defines[name] = value end
  defines.STAGE_LIST, defines.STAGE_WIDTH = table.concat(stage_types(region, box), ", "), width_of(region)
  defines.STAGE_CHANNELS = channels_of(region, box)
  defines.COVERED_D, defines.COVERED_H, defines.COVERED_W = table.unpack(finisher.needs(region).covered)
end

---For a statistic over places: room for those of the boxes, and the launch that merges them.
---@param region Region
---@param box OutputBox
---@param device Values
---@return Buffer? partials, Step? merge
function finisher.partials(region, box, device)
  local list, conv = region.match.stages, region.anchor
  local last, covered = list[#list], finisher.needs(region).covered
  if last.kind ~= "planes" then return nil end
  local count = conv.shape[1] * conv.shape[2] * parts_of(levels_of(region, box)[#list]) *
    ceil_div(covered[1], box.depth * box.steps[1]) * box.steps[1] *
    ceil_div(covered[2], box.height * box.steps[2]) * box.steps[2] * ceil_div(covered[3], box.width)
  local partials, code = scratch("f32", count, last.state == "Moments" and 4 or 1), region:functors()
  local defines, block = statistic_defines(last), 32
  while block < MOST_MERGERS and 4 * block * last.lines < count and block * last.lines < 1024 * device.sm_count do
    block = 2 * block
  end
  defines.BLOCK, defines.REPEATS, defines.RUN = block, last.repeats, count // (last.lines * last.repeats)
  defines.WITH_MEAN = region.pattern.op == "moments" or last.keeps_terms or false
  defines.FIRST = last.keeps_terms and last.terms.count or 0
  local results = { shape = { region.pattern.count } }
  code:epilogue("finish", results)
  code:store("store", results)
  return partials, launch {
    code = code:source "templates/conv/merge_planes.cuh", kernel = "merge_planes", grid = last.lines, block = block,
    dependent = true, defines = defines, args = { partials, table.unpack(region.arguments) },
  }
end

return finisher
