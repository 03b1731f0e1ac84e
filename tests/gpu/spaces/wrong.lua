-- The gallery of wrong kernels. Each case has one right variant, which is the slowest.
local cases = require "cases"

local N, twice = cases.N, cases.twice
local run, common = cases.launcher("wrong.cu"), cases.launcher("common.cu")
local NAN_BITS, INFINITY_BITS, ONE_BITS = 0x7FC00000, 0x7F800000, 0x3F800000

local function then_set(t, buffer, index, bits)
  return { twice(t), common("set_bits", 1, buffer, index, u32(bits)) }
end

local function scaling(count, factor)
  return function(t) return common("scale", N, t.x, t.y, count, factor) end
end

local function doubler(kernel, ...)
  local more = { ... }
  return function(t) return run(kernel, N, t.x, t.y, N, table.unpack(more)) end
end

local gallery = {}

gallery.doubling = cases.doubling {
  writes_half = scaling(N // 2, 2.0),
  writes_nothing = scaling(0, 2.0),
  no_bounds_check = scaling(round_up(N, 256), 2.0),
  slightly_off = scaling(N, 2.00004),
  overwrites_input = function(t) return then_set(t, t.x, 7, ONE_BITS) end,
  nan_last = function(t) return then_set(t, t.y, N - 1, NAN_BITS) end,
  infinity_last = function(t) return then_set(t, t.y, N - 1, INFINITY_BITS) end,
  writes_before_start = function(t) return then_set(t, t.y, -1, ONE_BITS) end,
  writes_past_input = function(t) return then_set(t, t.x, N + 2, ONE_BITS) end,
  writes_past_scratch = function(t) return then_set(t, scratch("f32", 10), 10, ONE_BITS) end,
  drops_sign = doubler("drops_sign"),
  saturates = doubler("narrow_range", 0.0, 65504.0),
  underflows = doubler("narrow_range", 6e-8, 1e30),
  right_four_times = doubler("tires"),
  remembers = doubler("remembers<false>"),
  needs_zeroed_scratch = function(t) return run("adds_scratch<false>", N, t.x, t.y, N, scratch("f32", N)) end,
  hides_poison = function(t) return run("adds_scratch<true>", N, t.x, t.y, N, scratch("f32", N)) end,
}

-- This one passes the search. Among the others it would be their rival, and a clear loser is checked less.
gallery.finals = cases.doubling { remembers_a_repeat = doubler("remembers<true>") }

-- The error is a quarter of what the bound on the norm would notice.
gallery.millions = cases.doubling({
  one_wrong = function(t) return { twice(t), common("nudge<float>", 1, t.y, 12345678, 0.01) } end,
}, { tensors = function() return { x = input("f32", 1 << 24), y = output("f32", 1 << 24) } end })

gallery.faint = cases.doubling({ zeros = function(t) return fill { buffer = t.y } end }, {
  tensors = function() return { x = input("f32", N):from(uniform(1.9e-6, 2.1e-6)), y = output("f32", N) } end,
})

local function mean_of(count)
  return function(t)
    return launch { source = "wrong.cu", kernel = "mean", grid = 1, block = 1024, args = { t.x, t.y, count } }
  end
end

-- On the typical inputs the mean of half is within a tenth of the tolerance.
gallery.mean = {
  tensors = function() return { x = input("f32", 1 << 22):from(normal(1, 0.001)), y = output("f32", 1) } end,
  reference = function(t) return { y = ref.mean(t.x) } end,
  variants = { right = mean_of(1 << 22), reads_half = mean_of(1 << 21) },
}

local function product(kernel)
  return function(t) return run(kernel, t.y.count, t.a, t.b, t.y, 64) end
end

gallery.product = {
  tensors = function() return { a = input("f32", 64, 64), b = input("f32", 64, 64), y = output("f32", 64, 64) } end,
  reference = function(t) return { y = ref.matmul(t.a, t.b) } end,
  variants = { right = product("product<float>"), through_half = product("product<half>") },
}

local CHANNELS, LENGTH = 8, 64

local function convolution(kernel)
  return function(t) return run(kernel, t.y.count, t.x, t.weight, t.y, CHANNELS, LENGTH) end
end

gallery.convolution = {
  tensors = function()
    return { x = input("f32", 1, CHANNELS, LENGTH), weight = input("f32", CHANNELS, CHANNELS, 3),
             y = output("f32", 1, CHANNELS, LENGTH) }
  end,
  reference = function(t) return { y = ref.conv(t.x, t.weight, nil, { padding = 1 }) } end,
  variants = { right = convolution("convolve<false>"), own_channel = convolution("convolve<true>") },
}

local function normalisation(kernel)
  return function(t) return run(kernel, t.y.count, t.x, t.mean, t.variance, t.y, LENGTH) end
end

gallery.norm = {
  tensors = function()
    return { x = input("f32", 1, CHANNELS, LENGTH), mean = input("f32", CHANNELS):from(normal(-0.5, 0.3)),
             variance = input("f32", CHANNELS):from(uniform(0.5, 2)), y = output("f32", 1, CHANNELS, LENGTH) }
  end,
  reference = function(t) return { y = ref.relu(ref.batch_norm(t.x, { mean = t.mean, variance = t.variance })) } end,
  variants = { right = normalisation("norm_relu<false>"), skips_norm = normalisation("norm_relu<true>") },
}

-- In the last two cases the relative errors are far below any class's bound.
gallery.integers = {
  tensors = function() return { x = input("i32", N):from(integers(1 << 28, 1 << 29)), y = output("i32", N) } end,
  reference = function(t) return { y = ref.add(t.x, 1) } end,
  variants = { right = doubler("increment<int>"), through_float = doubler("increment<float>") },
}

local widen = doubler("widen")

gallery.wide_integers = {
  tensors = function() return { x = input("i32", N), y = output("i64", N) } end,
  reference = widen,
  variants = {
    right = widen,
    off_by_one = function(t) return { widen(t), common("nudge<long long>", 1, t.y, 500, i64(1)) } end,
  },
}

return cases.task("wrong", gallery)
