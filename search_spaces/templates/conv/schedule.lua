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
---@field step integer of which all shifts in x are multiples
---@field counts table<integer, integer> how many phases of all passes have that many rows of taps
---@field slabs table<integer, integer[]> what `schedule.slabs` has found

---Which inputs share a vector of the patch, and which vectors a slab.
---@class Folding
---@field halved boolean each half of a slab reads a vector of its own
---@field residues integer neighbours that a vector holds
---@field copies integer or else inputs of one residue, a `step` apart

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

---@param a integer
---@param b integer
---@return integer
local function gcd(a, b)
  return b == 0 and a or gcd(b, a % b)
end

---@param self Schedule
---@param tap table of a segment
---@param folding Folding
---@return integer residue, integer shift of the vector that it reads
---@return integer place in that
local function vector_of(self, tap, folding)
  local copy = folding.copies > 1 and tap.shift // self.step % folding.copies or 0
  return tap.residue // folding.residues, tap.shift - copy * self.step, copy + tap.residue % folding.residues + 1
end

---@param self Schedule
---@param dim integer
---@param folding Folding
---@return table<integer, integer> how many phases of all passes read that many vectors, along the axes up to `dim`
local function counts_up_to(self, dim, folding)
  local counts = {}
  for _, segments in ipairs(self.segments[dim]) do
    for _, segment in ipairs(segments) do
      local by_phase, seen = {}, {}
      for _, tap in ipairs(segment.taps) do
        local residue, shift = vector_of(self, tap, folding)
        local key = (shift * MOST_RESIDUES + residue) * self.together[dim] + tap.phase
        by_phase[tap.phase], seen[key] = (by_phase[tap.phase] or 0) + (seen[key] and 0 or 1), true
      end
      for _, own in pairs(by_phase) do
        for taps, times in pairs(self.counts) do counts[own * taps] = (counts[own * taps] or 0) + times end
      end
    end
  end
  return counts
end

---@param g Geometry
---@param together integer[]
---@param shared_axes integer taps that differ only along the last so many axes may share a patch
---@return Schedule
function schedule.of(g, together, shared_axes)
  local x = g.axes[3]
  local residues = x.in_stride <= MOST_RESIDUES and x.taps >= x.in_stride and x.in_stride or 1
  local self = { residues = residues, together = together, phases = together[1] * together[2] * together[3], sets = 1,
                 segments = {}, halos = {}, passes = 1, step = 0, counts = { 1 }, slabs = {} }
  for dim, axis in ipairs(g.axes) do
    local most_halo = dim == 3 and math.max(MOST_HALO, math.min(x.output // 4, 48)) or MOST_HALO
    local by_set, halo, passes = {}, 0, 0
    for phase = 0, axis.out_stride - 1, together[dim] do
      local segments = segments_of(taps_of(axis, g.is_transposed, phase, together[dim]), axis.in_stride,
                                   dim == 3 and residues or 1, dim > 3 - shared_axes and most_halo or 0)
      for _, segment in ipairs(segments) do
        halo = math.max(halo, segment.halo)
        for _, tap in ipairs(dim == 3 and segment.taps or {}) do self.step = gcd(self.step, tap.shift) end
      end
      by_set[#by_set + 1], passes = segments, passes + #segments
    end
    self.segments[dim], self.halos[dim] = by_set, halo
    if dim < 3 then self.counts = counts_up_to(self, dim, { halved = false, residues = 1, copies = 1 }) end
    self.sets, self.passes = self.sets * #by_set, self.passes * passes
  end
  self.step = math.max(self.step, 1)
  return self
end

---@param self Schedule
---@param folding Folding
---@return integer slabs in all
---@return integer divisor the greatest one of the slabs of each phase in each pass
function schedule.slabs(self, folding)
  local key, slabs, divisor = 4 * folding.copies + 2 * (folding.residues - 1) + (folding.halved and 1 or 0), 0, 0
  if self.slabs[key] then return self.slabs[key][1], self.slabs[key][2] end
  for vectors, times in pairs(counts_up_to(self, 3, folding)) do
    local own = folding.halved and (vectors + 1) // 2 or vectors
    slabs, divisor = slabs + own * times, gcd(divisor, own)
  end
  self.slabs[key] = { slabs, divisor }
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

---The vectors of the patch that each phase of a pass reads, in order, each with the taps that read its places.
---@param g Geometry
---@param self Schedule
---@param box Box
---@param segments Segment[] one for each axis
---@param folding Folding
---@return { shift: integer, [integer]: integer? }[][]
local function vectors_in_pass(g, self, box, segments, folding)
  local by_phase, known = {}, {}
  for phase = 1, self.phases do by_phase[phase], known[phase] = {}, {} end
  each_triple({ segments[1].taps, segments[2].taps, segments[3].taps }, function(taps)
    local z, y, x = table.unpack(taps)
    local phase = (z.phase * self.together[2] + y.phase) * self.together[3] + x.phase + 1
    local residue, shift, place = vector_of(self, x, folding)
    shift = residue * box.reach + z.shift * box.plane + y.shift * box.pitch + shift
    if not known[phase][shift] then
      known[phase][shift] = { shift = shift }
      table.insert(by_phase[phase], known[phase][shift])
    end
    known[phase][shift][place] = (z.index * g.axes[2].taps + y.index) * g.axes[3].taps + x.index
  end)
  for _, vectors in ipairs(by_phase) do table.sort(vectors, function(a, b) return a.shift < b.shift end) end
  return by_phase
end

---Appends the slabs of a pass. A slab's shift is added to the patch's descriptor: its start, and how far its halves are
---apart. A place that no tap reads has the tap -1.
---@param by_phase table[][] from vectors_in_pass
---@param folding Folding
---@param shifts integer[]
---@param slab_taps string[]
---@return string the slab at which each phase starts, and their end
local function add_slabs(by_phase, folding, shifts, slab_taps)
  local function taps_in(vector)
    local taps = {}
    for place = 1, math.max(2, folding.copies) do taps[place] = vector[place] or -1 end
    return table.concat(taps, ", ")
  end
  local bounds = { #shifts }
  for phase, vectors in ipairs(by_phase) do
    for i = 1, #vectors, folding.halved and 2 or 1 do
      local first, second = vectors[i], folding.halved and vectors[i + 1] or vectors[i]
      table.insert(shifts, first.shift + (second.shift - first.shift << 16))
      table.insert(slab_taps, ("{{%s}, {%s}}"):format(taps_in(first), taps_in(second)))
    end
    bounds[phase + 1] = #shifts
  end
  return ("{%s}"):format(table.concat(bounds, ", "))
end

local TABLES = [[
struct PhaseSet { int z, y, x, first_pass, passes; unsigned with_taps; };
using Bounds = int[%d];
struct Pass { int z, y, x; Bounds %s; };
constexpr int SET_COUNT = %d, SLAB_COUNT = %d;
__constant__ constexpr PhaseSet PHASE_SETS[] = {%s};
__constant__ constexpr Pass PASSES[] = {%s};
__constant__ constexpr unsigned SLAB_SHIFTS[] = {%s};
__device__ const int SLAB_TAPS[][2][%d] = {%s};
]]

---The tables as C++. The tail's slabs follow the others, and are counted from there.
---@param g Geometry
---@param self Schedule
---@param box Box
---@param folding Folding
---@param of_tail Folding?
---@return string
function schedule.tables(g, self, box, folding, of_tail)
  local sets, passes, shifts, slab_taps, tail_shifts, tail_taps = {}, {}, {}, {}, {}, {}
  each_triple(self.segments, function(of_set, at)
    local first_pass, with_taps = #passes, 0
    each_triple(of_set, function(segments)
      local by_phase = vectors_in_pass(g, self, box, segments, folding)
      for phase, vectors in ipairs(by_phase) do with_taps = with_taps | (vectors[1] and 1 << phase - 1 or 0) end
      table.insert(passes, ("{%s}"):format(table.concat({
        segments[1].origin, segments[2].origin, segments[3].origin, add_slabs(by_phase, folding, shifts, slab_taps),
        of_tail and add_slabs(vectors_in_pass(g, self, box, segments, of_tail), of_tail, tail_shifts, tail_taps),
      }, ", ")))
    end)
    table.insert(sets, ("{%d, %d, %d, %d, %d, %du}"):format(at[1], at[2], at[3], first_pass, #passes - first_pass,
                                                            with_taps))
  end)
  local slabs = #shifts
  table.move(tail_shifts, 1, #tail_shifts, slabs + 1, shifts)
  table.move(tail_taps, 1, #tail_taps, slabs + 1, slab_taps)
  return TABLES:format(self.phases + 1, of_tail and "slabs, tail" or "slabs", #sets, slabs,
                       table.concat(sets, ", "), table.concat(passes, ", "), table.concat(shifts, ", "),
                       math.max(2, of_tail and of_tail.copies or 0), table.concat(slab_taps, ", "))
end

return schedule
