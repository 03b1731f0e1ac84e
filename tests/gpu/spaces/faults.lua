-- Variants that must not end the run, or must not be crowned though their answers are right.
local cases = require "cases"

local N = cases.N
local run = cases.launcher("faults.cu")
local faults = {}

-- Numbered as in faults.cu, and run in the order of their names.
local ACTS = { unharmed = 0, trap = 1, null_write = 2, hang = 3, trap_while_timed = 4 }

local function act(number)
  return function(t) return run("perform", N, t.x, t.y, N, number, nullptr) end
end

faults.crashes = cases.doubling {}
for name, number in pairs(ACTS) do faults.crashes.variants[name] = act(number) end

faults.finals = cases.doubling { trap_in_finals = act(5) }

local function launching(kernel, grid, block, cooperative)
  return function(t)
    return launch { source = "faults.cu", kernel = kernel, grid = grid, block = block, cooperative = cooperative,
                    args = { t.x, t.y, N } }
  end
end

faults.refusals = cases.doubling {
  over_launch_bounds = launching("bounded", 4, 256),
  too_many_registers = launching("greedy", 1, 1024),
  too_many_threads = launching("bounded", 1, 2048),
  too_many_to_cooperate = launching("bounded", 1 << 20, 128, true),
  too_much_scratch = function(t, device)
    return run("reads_ahead", N, t.x, t.y, N, scratch("u8", device.memory_bytes - (1 << 20)))
  end,
}

faults.floor = cases.doubling({ too_fast = cases.twice }, {
  work = function(p) return { bytes = p.variant == "too_fast" and 1e12 or 8 * N } end,
})

-- The three spans are far apart, so each meets the sanitizer alone, which takes the fewest starts of it.
faults.sanitizer = cases.doubling {
  out_of_bounds_read = function(t) return run("reads_ahead", N, t.x, t.y, N, scratch("f32", N)) end,
  race = launching("shares_factor<false>", 4, 256),
  right = launching("shares_factor<true>", 4, 256),
}
faults.sanitizer.default = "out_of_bounds_read"

return cases.task("faults", faults)
