-- The designs of the `hopper` family that are the fastest known at a batch of 10 on a GPU of 132 multiprocessors.
-- A search starts from them, which matters when it is short.

local known = {}

local FIELDS = { "by_image", "slices", "warp_runs", "alternate", "take_turns", "most_stages", "lead" }

-- By method, then by size, channels and layers.
local WINNERS = {
  split = {
    ["56 64 6"] = { false, 1, 1, false, true, 12, 24 },
    ["28 128 12"] = { true, 2, 2, false, true, 12, 24 },
    ["14 256 48"] = { true, 4, 2, true, true, 12, 8 },
    ["7 896 32"] = { true, 8, 1, true, true, 12, 8 },
  },
  tf32 = {
    ["56 64 6"] = { false, 1, 2, false, true, 12, 24 },
    ["28 128 12"] = { true, 1, 2, true, false, 12, 24 },
    ["14 256 48"] = { true, 4, 2, true, false, 12, 8 },
    ["14 256 16"] = { true, 4, 1, false, true, 12, 8 },
    ["14 768 16"] = { true, 4, 2, true, false, 12, 4 },
    ["14 1280 16"] = { true, 8, 2, false, false, 4, 4 },
    ["7 896 16"] = { true, 8, 1, true, false, 12, 8 },
    ["7 1408 16"] = { true, 8, 1, true, false, 12, 8 },
  },
  fp16 = {
    ["56 64 6"] = { false, 1, 2, false, false, 12, 24 },
    ["28 128 12"] = { true, 2, 2, false, false, 12, 24 },
    ["14 256 48"] = { true, 4, 2, true, false, 12, 8 },
    ["7 896 32"] = { true, 8, 1, true, false, 4, 8 },
  },
}

---@param s table
---@param device table
---@param method string
---@return table? config
function known.layers(s, device, method)
  local values = s.n == 10 and device.sm_count == 132 and WINNERS[method]
    and WINNERS[method][("%d %d %d"):format(s.size, s.channels, s.layers)]
  if not values then
    return nil
  end
  local config = {}
  for i, field in ipairs(FIELDS) do
    config[field] = values[i]
  end
  return config
end

return known
