-- The kernels of mechanisms.cu, as variants of y = 2 x. Those named NAME_flawed must be refused.
local BLOCKS, THREADS = 4, 64

local FLAWLESS = { "sleep", "narrow_floats", "constant_memory" }
local FLAWED = {
  "barrier_upward", "barrier_downward", "warp_barrier", "named_barrier", "cleared_shared", "shared_bounds", "copy_wait",
  "copy_target", "alignment", "wild_address", "grid_barrier", "warp_operations", "matrix_load", "inline_ptx",
  "bulk_wait", "cluster_exchange",
}

local variants = { table.unpack(FLAWLESS) }
for _, name in ipairs(FLAWED) do
  variants[#variants + 1] = name
  variants[#variants + 1] = name .. "_flawed"
end

return task {
  name = "mechanisms",
  shapes = { only = { n = BLOCKS * THREADS } },
  tensors = function(s) return { x = input("f32", s.n), y = output("f32", s.n) } end,
  reference = function(t) return { y = ref.scale(t.x, 2) } end,
  baseline = false,
  params = { variant = variants },
  plan = function(p, _, t)
    local name, flaws = p.variant:gsub("_flawed$", "")
    local counter = scratch("u32", 1)
    return {
      fill { buffer = counter, value = 0 },
      launch {
        source = "mechanisms.cu",
        kernel = ("%s<%s>"):format(name, flaws > 0),
        grid = BLOCKS,
        block = THREADS,
        cluster = name == "cluster_exchange" and 2 or nil,
        shared_bytes = 4 * THREADS,
        constants = name == "constant_memory" and { constants = t.x } or nil,
        args = { t.x, t.y, counter },
      },
    }
  end,
}
