-- Which taps of a convolution share a patch of the input: the tables of kernels/templates/conv/schedule.cuh.
local schedule = {}

---Taps along one axis that read the same patch.
---@class Segment
---@field origin integer the input at which the patch of output 0 starts
---@field halo integer
---@field taps { index: integer, shift: integer, residue: integer, phase: integer }[]

---@class Schedule
---@field residues integer
---@field together integer[] by axis, the phases in a tile
---@field phases integer in a tile
---@field sets integer of such phases
---@field segments Segment[][][] by axis, and by set
---@field halos integer[] by axis
---@field passes integer in all sets
---@field counts table<integer, integer> how many phases of all passes have that many taps
---@field folded_counts table<integer, integer> likewise, where the taps that read one vector count once

local MOST_RESIDUES, MOST_HALO = 4, 8

---The taps that some phases meet, by the input that they read.
---@param axis ConvAxis
---@param is_transposed boolean
---@param first_phase integer
---@param phases integer
---@return { index: integer, reach: integer, phase: integer }[]
local function taps_of(axis, is_transposed, first_phase, phases)
  local taps = {}
  for index = 0, axis.taps - 1 do
    local offset = index * axis.dilation - axis.padding
    for phase = first_phase, first_phase + phases - 1 do
      taps[#taps + 1] = (not is_transposed or (phase - offset) % axis.out_stride == 0) and {
        index = index, phase = phase - first_phase,
        reach = is_transposed and (phase - offset) // axis.out_stride or phase + offset,
      } or nil
    end
  end
  table.sort(taps, function(a, b) return a.reach < b.reach or a.reach == b.reach and a.phase < b.phase end)
  return taps
end

---@param taps table[] from taps_of
---@param stride integer
---@param residues integer
---@param most_halo integer
---@return Segment[]
local function segments_of(taps, stride, residues, most_halo)
  local segments, open = {}, {}
  for _, tap in ipairs(taps) do
    local class = residues > 1 and 0 or tap.reach % stride
    local segment = open[class]
    if not segment or (tap.reach - segment.origin) // stride > most_halo then
      segment = { origin = tap.reach, taps = {} }
      segments[#segments + 1], open[class] = segment, segment
    end
    segment.halo = (tap.reach - segment.origin) // stride
    table.insert(segment.taps, { index = tap.index, shift = segment.halo, phase = tap.phase,
                                 residue = (tap.reach - segment.origin) % stride })
  end
  return segments
end

---@param counts table<integer, integer> of the other axes
---@param segment Segment
---@param together integer residues whose taps count as one
---@param into table<integer, integer>
local function count_taps(counts, segment, together, into)
  local by_phase, last = {}, {}
  for _, tap in ipairs(segment.taps) do
    local place = tap.shift * MOST_RESIDUES + tap.residue // together
    by_phase[tap.phase], last[tap.phase] = (by_phase[tap.phase] or 0) + (place == last[tap.phase] and 0 or 1), place
  end
  for _, own in pairs(by_phase) do
    for taps, times in pairs(counts) do into[own * taps] = (into[own * taps] or 0) + times end
  end
end

---@param g Geometry
---@param together integer[]
---@param shared_axes integer taps that differ only along the last so many axes may share a patch
---@return Schedule
function schedule.of(g, together, shared_axes)
  local x = g.axes[3]
  local residues = x.in_stride <= MOST_RESIDUES and x.taps >= x.in_stride and x.in_stride or 1
  local self = { residues = residues, together = together, phases = together[1] * together[2] * together[3], sets = 1,
                 segments = {}, halos = {}, passes = 1, counts = { 1 }, folded_counts = {} }
  for dim, axis in ipairs(g.axes) do
    local most_halo = dim == 3 and math.max(MOST_HALO, math.min(x.output // 4, 48)) or MOST_HALO
    local by_set, halo, passes, counts = {}, 0, 0, {}
    for phase = 0, axis.out_stride - 1, together[dim] do
      local segments = segments_of(taps_of(axis, g.is_transposed, phase, together[dim]), axis.in_stride,
                                   dim == 3 and residues or 1, dim > 3 - shared_axes and most_halo or 0)
      for _, segment in ipairs(segments) do
        halo = math.max(halo, segment.halo)
        count_taps(self.counts, segment, 1, counts)
        if dim == 3 then count_taps(self.counts, segment, 2, self.folded_counts) end
      end
      by_set[#by_set + 1], passes = segments, passes + #segments
    end
    self.segments[dim], self.halos[dim], self.counts = by_set, halo, counts
    self.sets, self.passes = self.sets * #by_set, self.passes * passes
  end
  return self
end

---@param self Schedule
---@param halved boolean
---@param folded boolean
---@return integer slabs in all
---@return integer divisor the greatest one of the slabs of each phase in each pass
function schedule.slabs(self, halved, folded)
  local slabs, divisor = 0, 0
  for taps, times in pairs(folded and self.folded_counts or self.counts) do
    local own = halved and (taps + 1) // 2 or taps
    slabs = slabs + own * times
    while own > 0 do divisor, own = own, divisor % own end
  end
  return slabs, divisor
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

---The vectors of the patch that each phase of a pass reads, in order, each with its tap. Where they are folded, there
---is a tap for either half, or -1.
---@param g Geometry
---@param self Schedule
---@param box Box
---@param segments Segment[] one for each axis
---@param together integer residues in a vector
---@return { shift: integer, [integer]: integer }[][]
local function vectors_in_pass(g, self, box, segments, together)
  local by_phase = {}
  for phase = 1, self.phases do by_phase[phase] = {} end
  each_triple({ segments[1].taps, segments[2].taps, segments[3].taps }, function(taps)
    local z, y, x = table.unpack(taps)
    local vectors = by_phase[(z.phase * self.together[2] + y.phase) * self.together[3] + x.phase + 1]
    local shift = x.residue // together * box.reach + z.shift * box.plane + y.shift * box.pitch + x.shift
    if not vectors[1] or vectors[#vectors].shift ~= shift then table.insert(vectors, { -1, -1, shift = shift }) end
    vectors[#vectors][x.residue % together + 1] = (z.index * g.axes[2].taps + y.index) * g.axes[3].taps + x.index
  end)
  for _, vectors in ipairs(by_phase) do table.sort(vectors, function(a, b) return a.shift < b.shift end) end
  return by_phase
end

local TABLES = [[
struct PhaseSet { int z, y, x, first_pass, passes; unsigned with_taps; };
struct Pass { int z, y, x, slabs[%d]; };
constexpr int SET_COUNT = %d, SLAB_COUNT = %d;
__constant__ constexpr PhaseSet PHASE_SETS[] = {%s};
__constant__ constexpr Pass PASSES[] = {%s};
__constant__ constexpr unsigned SLAB_SHIFTS[] = {%s};
__device__ const int SLAB_TAPS[][2][2] = {%s};
]]

---The tables as C++. A pass has the slab at which each phase starts, and their end. A slab's shift is added to the
---patch's descriptor: its start, and how far its halves are apart.
---@param g Geometry
---@param self Schedule
---@param box Box
---@param halved boolean
---@param folded boolean
---@return string
function schedule.tables(g, self, box, halved, folded)
  local sets, passes, shifts, slab_taps = {}, {}, {}, {}
  each_triple(self.segments, function(of_set, at)
    local first_pass, with_taps = #passes, 0
    each_triple(of_set, function(segments)
      local bounds = { #shifts }
      for phase, vectors in ipairs(vectors_in_pass(g, self, box, segments, folded and 2 or 1)) do
        for i = 1, #vectors, halved and 2 or 1 do
          local first, second = vectors[i], halved and vectors[i + 1] or vectors[i]
          table.insert(shifts, first.shift + (second.shift - first.shift << 16))
          table.insert(slab_taps, ("{{%d, %d}, {%d, %d}}"):format(first[1], first[2], second[1], second[2]))
          with_taps = with_taps | 1 << phase - 1
        end
        bounds[phase + 1] = #shifts
      end
      table.insert(passes, ("{%d, %d, %d, {%s}}"):format(segments[1].origin, segments[2].origin, segments[3].origin,
                                                         table.concat(bounds, ", ")))
    end)
    table.insert(sets, ("{%d, %d, %d, %d, %d, %du}"):format(at[1], at[2], at[3], first_pass, #passes - first_pass,
                                                            with_taps))
  end)
  return TABLES:format(self.phases + 1, #sets, #shifts, table.concat(sets, ", "), table.concat(passes, ", "),
                       table.concat(shifts, ", "), table.concat(slab_taps, ", "))
end

return schedule
