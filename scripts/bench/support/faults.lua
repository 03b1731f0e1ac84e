-- For bench/faults.py: 16 right variants after `faults` that trap. The reference is a matrix product, so a worker
-- that replaces another has to load cuBLAS again.
local SIZE, RIGHT_VARIANTS, MOST_FAULTS = 256, 16, 100

local numbers = {}
for i = 1, MOST_FAULTS + RIGHT_VARIANTS do
  numbers[i] = i
end

return task {
  name = "faults",
  shapes = { clean = { faults = 0 } },
  tensors = function()
    return { a = input("f32", SIZE, SIZE), b = input("f32", SIZE, SIZE), y = output("f32", SIZE, SIZE) }
  end,
  reference = function(t) return { y = ref.matmul(t.a, t.b) } end,
  baseline = false,
  params = { number = numbers },
  constraints = { enough = function(number, faults) return number <= faults + RIGHT_VARIANTS end },
  plan = function(p, s, t)
    return launch { source = "faults.cu", grid = SIZE, block = SIZE, defines = {},
                    args = { t.a, t.b, t.y, SIZE, p.number, s.faults } }
  end,
}
