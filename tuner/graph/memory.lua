-- The memory planner: buffers whose lifetimes do not overlap share a slot.
local memory = {}

---@class Lifetime
---@field bytes integer
---@field first integer the first step that uses the buffer
---@field last integer

---The smallest free slot that is large enough, or else the largest, which will grow.
---@param sizes integer[]
---@param busy_until integer[]
---@param lifetime Lifetime
---@return integer?
local function free_slot(sizes, busy_until, lifetime)
  local fitting, largest
  for slot, bytes in ipairs(sizes) do
    if busy_until[slot] < lifetime.first then
      if bytes >= lifetime.bytes and (not fitting or bytes < sizes[fitting]) then fitting = slot end
      if not largest or bytes > sizes[largest] then largest = slot end
    end
  end
  return fitting or largest
end

---@param lifetimes Lifetime[] in the order of their first use
---@return table<Lifetime, integer> slots, integer[] slot_bytes
function memory.plan(lifetimes)
  local slots, sizes, busy_until = {}, {}, {}
  for _, lifetime in ipairs(lifetimes) do
    local slot = free_slot(sizes, busy_until, lifetime) or #sizes + 1
    slots[lifetime], sizes[slot], busy_until[slot] = slot, math.max(sizes[slot] or 0, lifetime.bytes), lifetime.last
  end
  return slots, sizes
end

return memory
