-- Orders regions so that small ones from independent branches run side by side. The first of such a group leads: it
-- lets the others start only once all that came before has ended. They follow, and need not wait for each other.
local subgraph = require "tuner.graph.subgraph"

local branches = {}

local LOOKAHEAD = 12 -- regions
local MOST_ELEMENTS = 1 << 22 -- a larger region fills the GPU by itself

---@param region Cut
---@param cut Partition
---@return Node[]? the results and tensors that it reads, if it can run beside others
local function sources_of(region, cut)
  local match, result = region.anchor.match, region.result
  if not match or not match.can_lead or result.count > MOST_ELEMENTS then return nil end
  local _, sources = subgraph.cut(result, result.type, function(node)
    return (node.tensor or node ~= result and cut.region_of[node]) and node.type
  end)
  for _, source in ipairs(sources) do
    if source.tensor and source.tensor.role == "inout" then return nil end
  end
  return sources
end

---@param cut Partition
---@return Cut[] order of their launches
---@return table<Cut, "leads"|"follows"> roles
function branches.side_by_side(cut)
  local order, roles, is_done, sources = {}, {}, {}, {}
  for _, region in ipairs(cut.regions) do sources[region] = sources_of(region, cut) end
  local function can_follow(region)
    local is_ready = sources[region] and region.anchor.match.can_follow and not is_done[region.result]
    for _, source in ipairs(is_ready and sources[region] or {}) do
      is_ready = is_ready and (source.tensor or is_done[source])
    end
    return is_ready
  end
  for place, region in ipairs(cut.regions) do
    local group = { not is_done[region.result] and region or nil }
    for later = place + 1, group[1] and sources[region] and math.min(place + LOOKAHEAD, #cut.regions) or 0 do
      local other = cut.regions[later]
      if can_follow(other) then group[#group + 1], roles[region], roles[other] = other, "leads", "follows" end
    end
    for _, member in ipairs(group) do order[#order + 1], is_done[member.result] = member, true end
  end
  return order, roles
end

return branches
