-- Shows a plan of two launches with scratch memory between them, and a parameter that needs no new compile.
return task {
  name = "reduction",
  description = "The sum of a vector",
  shapes = { small = { n = 100003 }, large = { n = 1 << 26 } },
  tensors = function(s) return { x = input("f32", s.n):from(uniform(0, 1)), total = output("f32", 1) } end,
  reference = function(t) return { total = ref.sum(t.x) } end,
  -- The source never mentions blocks_per_sm, so variants that differ only in it share a binary.
  params = { BLOCK = { 128, 256, 512, 1024 }, ITEMS = { 1, 2, 4, 8 }, blocks_per_sm = { 1, 2, 4, 8 } },
  constraints = {
    resident = function(BLOCK, blocks_per_sm, device) return BLOCK * blocks_per_sm <= device.max_threads_per_sm end,
  },
  default = { BLOCK = 256, ITEMS = 1, blocks_per_sm = 4 },
  plan = function(p, s, t, device)
    local blocks = math.min(p.blocks_per_sm * device.sm_count, ceil_div(s.n, p.BLOCK * p.ITEMS))
    local sums = scratch("f32", blocks)
    local function add_up(grid, args)
      return launch { source = "reduction.cu", kernel = "block_sums", grid = grid, block = p.BLOCK, args = args }
    end
    return { add_up(blocks, { sums, t.x, s.n }), add_up(1, { t.total, sums, blocks }) }
  end,
}
