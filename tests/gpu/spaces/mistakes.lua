-- Mistakes that ordinary inputs, or a fixed bound, would not show; and right kernels that a fixed bound would refuse.
local cases = require "cases"

local ROWS, COLUMNS = 8, 516
local run = cases.launcher("mistakes.cu")
local mistakes = {}

-- A variant for each way to write `kernel`. `arguments` gives the number of threads first.
local function ways(kernel, names, arguments)
  local variants = {}
  for _, name in ipairs(names) do
    variants[name] = function(t) return run(kernel:format(name), arguments(t)) end
  end
  return variants
end

local function rows_of(type, more)
  return function()
    local tensors = { x = input(type, ROWS, COLUMNS), y = output(type, ROWS, COLUMNS) }
    for name, tensor in pairs(more or {}) do tensors[name] = tensor end
    return tensors
  end
end

local function softmax(x)
  local terms = ref.exp(ref.sub(x, ref.max(x, -1)))
  return ref.div(terms, ref.sum(terms, -1))
end

local function over_root_mean_square(x)
  return ref.mul(x, ref.rsqrt(ref.add(ref.mean(ref.mul(x, x), 2), 1e-6)))
end

mistakes.layer_norm = {
  tensors = rows_of("f32", { shift = input("f32", COLUMNS):from(constant(0)) }),
  reference = function(t) return { y = ref.add(over_root_mean_square(ref.sub(t.x, ref.mean(t.x, 2))), t.shift) } end,
  variants = ways("layer_norm<%s>", { "right", "welford", "no_epsilon", "no_shift" },
                  function(t) return 32 * ROWS, t.x, t.shift, t.y, COLUMNS end),
}

mistakes.rms_norm = {
  tensors = function()
    return { x = input("bf16", 64, COLUMNS), gain = input("bf16", COLUMNS), y = output("bf16", 64, COLUMNS) }
  end,
  reference = function(t) return { y = ref.mul(over_root_mean_square(t.x), t.gain) } end,
  variants = ways("rms_norm<%s>", { "right", "rounds_twice", "truncates", "unbiased", "skips_head" },
                  function(t) return 32 * 64, t.x, t.gain, t.y, COLUMNS end),
}

mistakes.softmax = {
  tensors = rows_of("f32", { x = input("f32", ROWS, COLUMNS):from(normal(0, 1)) }),
  reference = function(t) return { y = softmax(t.x) } end,
  variants = ways("softmax<%s>", { "right", "online", "online_unguarded", "flushes_small", "finite_start", "clamps" },
                  function(t) return 32 * ROWS, t.x, t.y, COLUMNS end),
}

mistakes.sigmoid = {
  tensors = function() return { x = input("f32", 2048):from(uniform(-4, 4)), y = output("f32", 2048) } end,
  reference = function(t) return { y = ref.sigmoid(t.x) } end,
  variants = ways("sigmoid<%s>", { "right", "by_tanh", "by_ratio" }, function(t) return 2048, t.x, t.y end),
}

-- The terms are a thousand times their sum.
mistakes.cancelling = {
  tensors = function()
    return { x = input("f32", 256, 64):from(normal(1000, 1)), y = output("f32", 256),
             weight = input("f32", 64):promised(values(function(i) return i < 32 and 1 or -1 end)) }
  end,
  reference = function(t) return { y = ref.sum(ref.mul(t.x, t.weight), 2) } end,
  variants = ways("sum_of_products<%s>", { "right", "kahan", "backward", "prunes" },
                  function(t) return 256, t.x, t.weight, t.y, 64 end),
}

mistakes.half_sum = {
  tensors = function() return { x = input("f16", 256, 64):from(uniform(0, 1)), y = output("f16", 256) } end,
  reference = function(t) return { y = ref.sum(t.x, 2) } end,
  variants = ways("half_sum<%s>", { "right", "in_half" }, function(t) return 256, t.x, t.y, 64 end),
}

mistakes.maximum = {
  tensors = function() return { x = input("f32", ROWS, COLUMNS):from(uniform(0, 1)), y = output("f32", ROWS) } end,
  reference = function(t) return { y = ref.max(t.x, 2) } end,
  variants = ways("maximum<%s>", { "right", "zero_start", "drops_nan" },
                  function(t) return 32 * ROWS, t.x, t.y, COLUMNS end),
}

mistakes.byte_sum = {
  tensors = function() return { x = input("u8", 256, 300), y = output("i32", 256) } end,
  reference = function(t) return { y = ref.sum(t.x, 2) } end,
  variants = ways("byte_sum<%s>", { "right", "in_short", "as_signed" }, function(t) return 256, t.x, t.y, 300 end),
}

local function scoring(t)
  return 512, t.x, t.bias, t.y, 16
end

mistakes.best_score = {
  tensors = function()
    return { x = input("f32", 512, 16):promised(normal(1, 1e-3)), bias = input("f32", 16):promised(normal(1, 1e-3)),
             y = output("i32", 512) }
  end,
  reference = function(t) return run("best_score<right, double>", scoring(t)) end,
  variants = ways("best_score<%s, float>", { "right", "backward", "in_half" }, scoring),
}

mistakes.block_sum = {
  tensors = function() return { x = input("f32", 4, 256), y = output("f32", 4) } end,
  reference = function(t) return { y = ref.sum(t.x, 2) } end,
  variants = ways("block_sum<%s>", { "right", "no_barrier", "reads_unwritten" }, function(t) return 1024, t.x, t.y end),
}

mistakes.less_first = {
  tensors = function() return { x = input("f32", 1024), y = output("f32", 1024) } end,
  reference = function(t) return { y = ref.sub(t.x, ref.slice(t.x, 1, 0, 1)) } end,
  variants = ways("less_first<%s>", { "right", "trusts_order" },
                  function(t) return 1024, t.x, t.y, scratch("f32", 1) end),
}

-- It is zero on the typical inputs.
mistakes.far_above_first = {
  tensors = mistakes.less_first.tensors,
  reference = function(t) return { y = ref.relu(ref.sub(mistakes.less_first.reference(t).y, 100)) } end,
  variants = ways("less_first<%s, 100>", { "right", "trusts_order" },
                  function(t) return 1024, t.x, t.y, scratch("f32", 1) end),
}

local function summing(parts, real)
  return function(t)
    return launch { source = "mistakes.cu", kernel = ("long_sum<%d, %s>"):format(parts, real), grid = 1, block = 8,
                    args = { t.x, t.y, 1 << 17 } }
  end
end

local function long_rows()
  return { x = input("f32", 1 << 17, 8), y = output("f32", 8) }
end

mistakes.inexact_reference =
  { tensors = long_rows, reference = summing(1, "float"), variants = { right = summing(512, "float") } }
mistakes.exact_reference =
  { tensors = long_rows, reference = summing(1, "double"), variants = { right = summing(1, "float") } }

local function masking(t)
  return 1024, t.x, t.y, 32
end

mistakes.causal = {
  tensors = function() return { x = input("f32", 32, 32), y = output("f32", 32, 32):infinite() } end,
  reference = function(t) return run("causal<right>", masking(t)) end,
  variants = ways("causal<%s>", { "right", "finite_start" }, masking),
}

local function squaring(method)
  return {
    tensors = function()
      local x = input("f32", 256)
      return { x = x[method](x, uniform(0.5, 2)), y = output("f32", 256) }
    end,
    reference = function(t) return { y = ref.mul(t.x, t.x) } end,
    variants = { right = function(t) return run("square_by_roots", 256, t.x, t.y) end },
  }
end

mistakes.promised, mistakes.unpromised = squaring("promised"), squaring("from")

local function looking_up(t)
  return run("look_up", 256, t.place, t.table, t.y)
end

mistakes.fragile_reference = {
  tensors = function()
    return { place = input("f32", 256):from(uniform(0, 0.9)), table = input("f32", 256), y = output("f32", 256) }
  end,
  reference = looking_up,
  variants = { right = looking_up },
}

local function interior(t)
  return run("interior", 256, t.x, t.y, 256)
end

mistakes.border = {
  tensors = function() return { x = input("f32", 256), y = output("f32", 256) } end,
  reference = interior,
  variants = { right = interior },
}

local DEPTH, WIDTH = 24, 32

local function network(way)
  return function(t)
    local steps, x = {}, t.x
    for i = 1, DEPTH do
      local y = i == DEPTH and t.y or scratch("bf16", ROWS, WIDTH)
      steps[i], x = run(("layer<%s>"):format(way), ROWS * WIDTH, x, t.weight, y, WIDTH), y
    end
    return steps
  end
end

mistakes.deep = {
  tensors = function()
    return { x = input("bf16", ROWS, WIDTH), weight = input("bf16", WIDTH, WIDTH):from(normal(0, 0.05)):weight(),
             y = output("bf16", ROWS, WIDTH) }
  end,
  reference = function(t)
    local x = t.x
    for _ = 1, DEPTH do x = ref.add(x, ref.tanh(ref.linear(x, t.weight))) end
    return { y = x }
  end,
  variants = { right = network("right"), skips_head = network("skips_head") },
}

-- With these weights, any answer between -1 and 1 is as close as a plain evaluation's.
mistakes.chaotic = {
  tensors = function()
    return { x = input("f32", 256), gain = input("f32", 256):from(uniform(3.4, 3.6)):weight(),
             shift = input("f32", 256):from(uniform(-0.02, 0.02)):weight(), y = output("f32", 256) }
  end,
  reference = function(t)
    local x = ref.tanh(t.x)
    for _ = 1, 40 do x = ref.sin(ref.add(ref.mul(x, t.gain), t.shift)) end
    return { y = x }
  end,
  variants = ways("iterate<%s>", { "right", "no_shift" }, function(t) return 256, t.x, t.gain, t.shift, t.y, 40 end),
}

local function clamping(t)
  return t.y.count, t.x, t.weight, t.y, 128
end

mistakes.step = {
  tensors = function()
    return { x = input("f32", 128, 16):from(uniform(1, 1.2)), weight = input("f32", 128, 8):weight(),
             y = output("f32", 128, 128) }
  end,
  reference = function(t) return run("clamped_product<plain>", clamping(t)) end,
  variants = ways("clamped_product<%s>", { "right", "clamps" }, clamping),
}

mistakes.attention = {
  tensors = function()
    return { q = input("bf16", 256, 16), k = input("bf16", 24, 16), v = input("bf16", 24, 16),
             y = output("bf16", 256, 16) }
  end,
  reference = function(t) return { y = ref.matmul(softmax(ref.scale(ref.linear(t.q, t.k), 0.25)), t.v) } end,
  variants = ways("attend<%s>", { "right", "zero_start", "no_shift" },
                  function(t) return 256, t.q, t.k, t.v, t.y, 24 end),
}

return cases.task("mistakes", mistakes, true)
