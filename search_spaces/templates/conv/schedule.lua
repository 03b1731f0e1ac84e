-- Which taps of a convolution share a patch of the input, and the box of outputs that a block takes: the tables and the
-- constants of kernels/templates/conv/schedule.cuh and tile.cuh.
local schedule = {}

---Taps along one axis that read the same patch.
---@class Segment
---@field origin integer the input at which the patch of output 0 starts
---@field halo integer
---@field taps { index: integer, shift: integer, residue: integer, phase: integer }[]

---@class Schedule
---@field residues integer
---@field paired boolean
---@field segments Segment[][][] by axis, and by phase or pair of phases
---@field halos integer[] by axis
---@field phases integer
---@field passes integer in all phases, where a pair counts once
---@field most_passes integer
---@field most_taps integer in a pass

local MOST_RESIDUES, MOST_HALO_Y = 4, 4
local ROW_COST = 12 -- in positions: the sectors at a row's ends are shared with other blocks

---The taps that some phases meet, by the input that they read.
---@param axis ConvAxis
---@param is_transposed boolean
---@param first_phase integer
---@param phases integer
---@return { index: integer, reach: integer, phase: integer }[]
local function taps_of(axis, is_transposed, first_phase, phases)
  local taps = {}
  for index = 0, axis.taps - 1 do
    local reach = (index * axis.dilation - axis.padding) * (is_transposed and -1 or 1)
    local phase = -reach % axis.out_stride
    if phase >= first_phase and phase < first_phase + phases then
      table.insert(taps, is_transposed and 1 or #taps + 1,
                   { index = index, reach = (reach + phase) // axis.out_stride, phase = phase - first_phase })
    end
  end
  return taps
end

---@param taps table[] from taps_of
---@param stride integer
---@param residues integer
---@param most_taps integer
---@param most_halo integer
---@return Segment[]
local function segments_of(taps, stride, residues, most_taps, most_halo)
  local segments, open = {}, {}
  most_taps = taps[1] and ceil_div(#taps, ceil_div(#taps, most_taps))
  for _, tap in ipairs(taps) do
    local class = residues > 1 and 0 or tap.reach % stride
    local segment = open[class]
    if not segment or #segment.taps == most_taps or (tap.reach - segment.origin) // stride > most_halo then
      segment = { origin = tap.reach, taps = {} }
      segments[#segments + 1], open[class] = segment, segment
    end
    segment.halo = (tap.reach - segment.origin) // stride
    table.insert(segment.taps, { index = tap.index, shift = segment.halo, phase = tap.phase,
                                 residue = (tap.reach - segment.origin) % stride })
  end
  return segments
end

---@param g Geometry
---@param paired boolean
---@param most_taps integer that one warpgroup's weights have room for
---@return Schedule
function schedule.of(g, paired, most_taps)
  local x = g.axes[3]
  local residues = x.in_stride <= MOST_RESIDUES and x.taps >= x.in_stride and x.in_stride or 1
  local self = { residues = residues, paired = paired, segments = {}, halos = {}, phases = 1, passes = 1,
                 most_passes = 1, most_taps = 1 }
  local most_halos = { 0, MOST_HALO_Y, math.max(8, math.min(x.output // 4, 48)) }
  for dim = 3, 1, -1 do
    local axis, together = g.axes[dim], dim == 3 and paired and 2 or 1
    local by_phase, halo, passes, most_passes, longest = {}, 0, 0, 0, 1
    for phase = 0, axis.out_stride - 1, together do
      local segments = segments_of(taps_of(axis, g.is_transposed, phase, together), axis.in_stride,
                                   dim == 3 and residues or 1, most_taps // self.most_taps, most_halos[dim])
      for _, segment in ipairs(segments) do
        local counts = { [0] = 0, 0 }
        for _, tap in ipairs(segment.taps) do counts[tap.phase] = counts[tap.phase] + 1 end
        halo, longest = math.max(halo, segment.halo), math.max(longest, counts[0], counts[1])
      end
      by_phase[#by_phase + 1], passes, most_passes = segments, passes + #segments, math.max(most_passes, #segments)
    end
    self.segments[dim], self.halos[dim], self.phases = by_phase, halo, self.phases * axis.out_stride
    self.passes, self.most_passes = self.passes * passes, self.most_passes * most_passes
    self.most_taps = self.most_taps * longest
  end
  return self
end

---@class Box
---@field planes integer
---@field height integer
---@field width integer
---@field patch_height integer
---@field patch_width integer
---@field patch integer positions of the input that are loaded
---@field reach integer
---@field count integer boxes in one phase

---The box that fits in `positions` and covers a phase with the least work.
---@param g Geometry
---@param self Schedule
---@param positions integer
---@return Box
function schedule.box(g, self, positions)
  local sizes, halo_y, halo_x, best, least = {}, self.halos[2], self.halos[3], nil, math.huge
  for dim, axis in ipairs(g.axes) do sizes[dim] = ceil_div(axis.output, axis.out_stride) end
  for width = math.min(sizes[3], positions), 1, -1 do
    local pitch = width + halo_x
    local height = math.min(sizes[2], (positions - width) // pitch + 1)
    local spare = positions - (height - 1) * pitch - width
    local planes = math.min(g.images * sizes[1], spare // ((height + halo_y) * pitch) + 1)
    local count = ((g.images * sizes[1] - 1) // planes + 1) * ((sizes[2] - 1) // height + 1)
      * ((sizes[3] - 1) // width + 1)
    local rows = planes * (height + halo_y)
    local cost = count * (2 * positions + rows * (pitch + (width % 8 == 0 and 1 or 2) * ROW_COST))
    if cost < least then
      least, best = cost, { planes = planes, height = height, width = width, patch_height = height + halo_y,
                            patch_width = pitch, patch = rows * pitch * self.residues, count = count }
    end
  end
  -- Half of 8, so that two residues are stored in different banks.
  best.reach = round_up(positions + halo_y * best.patch_width + halo_x, 8) + (self.residues > 1 and 4 or 0)
  return best
end

---A pass's taps, by their places in the patch.
---@param g Geometry
---@param box Box
---@param segments Segment[] one for each axis
---@param phase integer among a pair
---@return { index: integer, shift: integer }[]
local function taps_in_pass(g, box, segments, phase)
  local taps = {}
  for _, y in ipairs(segments[2].taps) do
    for _, x in ipairs(segments[3].taps) do
      taps[#taps + 1] = x.phase == phase and {
        index = (segments[1].taps[1].index * g.axes[2].taps + y.index) * g.axes[3].taps + x.index,
        shift = x.residue * box.reach + y.shift * box.patch_width + x.shift,
      } or nil
    end
  end
  table.sort(taps, function(a, b) return a.shift < b.shift end)
  return taps
end

---Calls `visit` with each choice of one element from each of three lists, and with their places from 0.
---@param lists any[][]
---@param visit fun(chosen: any[], places: integer[])
local function each_triple(lists, visit)
  for i, z in ipairs(lists[1]) do
    for j, y in ipairs(lists[2]) do
      for k, x in ipairs(lists[3]) do visit({ z, y, x }, { i - 1, j - 1, k - 1 }) end
    end
  end
end

local TABLES = [[
struct Phase { int z, y, x, first_pass, passes, has_taps; };
struct Pass { int z, y, x, first_slab, slabs; };
constexpr int PHASE_COUNT = %d, SLAB_COUNT = %d;
__constant__ const Phase PHASES[] = {%s};
__constant__ const Pass PASSES[] = {%s};
__constant__ const unsigned SLAB_SHIFTS[] = {%s};
__device__ const int SLAB_TAPS[][2] = {%s};
]]

---The tables as C++. A slab's shift is added to the patch's descriptor: its start, and how far its halves are apart.
---@param g Geometry
---@param self Schedule
---@param box Box
---@param halved boolean
---@return string source, integer slabs
function schedule.tables(g, self, box, halved)
  local phases, passes, shifts, slab_taps, together = {}, {}, {}, {}, self.paired and 2 or 1
  each_triple(self.segments, function(of_phase, at)
    for phase = 0, together - 1 do
      local first_pass, first_of_phase = #passes, #shifts
      each_triple(of_phase, function(segments)
        local taps, first_slab = taps_in_pass(g, box, segments, phase), #shifts
        for i = 1, #taps, halved and 2 or 1 do
          local first, second = taps[i], halved and taps[i + 1] or taps[i]
          table.insert(shifts, first.shift + (second.shift - first.shift << 16))
          table.insert(slab_taps, ("{%d, %d}"):format(first.index, second.index))
        end
        table.insert(passes, ("{%d, %d, %d, %d, %d}"):format(segments[1].origin, segments[2].origin, segments[3].origin,
                                                             first_slab, #shifts - first_slab))
      end)
      table.insert(phases, ("{%d, %d, %d, %d, %d, %s}"):format(at[1], at[2], at[3] * together + phase, first_pass,
                                                               #passes - first_pass, #shifts > first_of_phase))
    end
  end)
  return TABLES:format(#phases, #shifts, table.concat(phases, ", "), table.concat(passes, ", "),
                       table.concat(shifts, ", "), table.concat(slab_taps, ", ")), #shifts
end

return schedule
