-- Plans that must work, some beside one that lacks the step which makes them right.
local cases = require "cases"

local N = cases.N
local run, common = cases.launcher("plans.cu"), cases.launcher("common.cu")
local plans = {}

local function in_place(count)
  return function(t) return run("double_in_place", N, t.x, count) end
end

plans.in_place = {
  tensors = function() return { x = inout("f32", N):promised(uniform(1.25, 2)) } end,
  reference = function(t) return { x = ref.scale(t.x, 2) } end,
  variants = { right = in_place(N), skips_last = in_place(N - 1) },
}

plans.kernel_reference = { tensors = plans.in_place.tensors, reference = in_place(N),
                           variants = plans.in_place.variants }

local ROWS, COLUMNS, SLICES = 128, 512, 8

local function split_product(t)
  return run("split_product", ROWS * SLICES, t.a, t.x, t.y, COLUMNS, SLICES)
end

plans.split_k = {
  tensors = function()
    return { a = input("f32", ROWS, COLUMNS), x = input("f32", COLUMNS), y = output("f32", ROWS) }
  end,
  reference = function(t) return { y = ref.matmul(t.a, t.x) } end,
  variants = { right = function(t) return { fill { buffer = t.y }, split_product(t) } end, no_clear = split_product },
}

local TYPES = {
  f32 = { "float", f32 }, f64 = { "double", f64 }, f16 = { "half", f16 }, bf16 = { "__nv_bfloat16", bf16 },
  i8 = { "signed char", i8 }, u8 = { "unsigned char", u8 }, i16 = { "short", i16 }, u16 = { "unsigned short", u16 },
  i32 = { "int", i32 }, u32 = { "unsigned", u32 }, i64 = { "long long", i64 }, u64 = { "unsigned long long", u64 },
}

local function plus(t, name, first, amount)
  local spelling, scalar = table.unpack(TYPES[name])
  return run("plus<" .. spelling .. ">", N, t["x_" .. name]:at(first), t["y_" .. name]:at(first), N - first,
             scalar(amount))
end

local function each_type(make)
  local made = {}
  for name in pairs(TYPES) do made[#made + 1] = make(name) end
  return made
end

-- y = x + 3 in every type. The variant named after a type spoils that type's last element.
plans.types = {
  tensors = function()
    local tensors = {}
    for name in pairs(TYPES) do
      local x = input(name, N)
      tensors["x_" .. name] = name:find("^i") and x:from(integers(-100, 100)) or x
      tensors["y_" .. name] = output(name, N)
    end
    return tensors
  end,
  reference = function(t)
    local answers = {}
    for name in pairs(TYPES) do answers["y_" .. name] = ref.add(t["x_" .. name], 3) end
    return answers
  end,
  variants = {
    right = function(t) return each_type(function(name) return plus(t, name, 0, 3) end) end,
    filled = function(t)
      return each_type(function(name)
        local x, y = t["x_" .. name], t["y_" .. name]
        return { fill { buffer = y, value = 3 }, run("accumulate<" .. TYPES[name][1] .. ">", N, x, y, N) }
      end)
    end,
  },
}
for spoiled in pairs(TYPES) do
  plans.types.variants[spoiled] = function(t)
    return { each_type(function(name) return plus(t, name, 0, 3) end), plus(t, spoiled, N - 1, 9) }
  end
end

local function special(fields)
  fields.source, fields.grid, fields.block = "plans.cu", 4, 256
  return launch(fields)
end

plans.steps = cases.doubling {
  copied = function(t)
    local staged = scratch("f32", N)
    return { copy { from = t.x, to = staged }, copy { from = staged, to = t.y },
             run("accumulate<float>", N, staged, t.y, N) }
  end,
  in_two_parts = function(t)
    return { common("scale", N, t.x, t.y, 333, 2.0), common("scale", N, t.x:at(333), t.y:at(333), N - 333, 2.0) }
  end,
  dependent = function(t, device)
    local staged = scratch("f32", N)
    return { run("produce_late", N, t.x, staged, N),
             special { kernel = "consume", args = { staged, t.y, N }, dependent = device.arch >= 90 } }
  end,
  clustered = function(t, device)
    return special { kernel = "consume", args = { t.x, t.y, N }, cluster = device.arch >= 90 and 2 or 1 }
  end,
  cooperative = function(t) return special { kernel = "consume", args = { t.x, t.y, N }, cooperative = true } end,
}

local function with_shared(t, bytes)
  return special { kernel = "through_shared", shared_bytes = bytes, args = { t.x, t.y, N, bytes // 4 } }
end

plans.shared = cases.doubling {
  to_the_limit = function(t, device) return with_shared(t, device.max_shared_bytes - 1024) end,
  over_with_static = function(t, device) return with_shared(t, device.max_shared_bytes) end,
}
for _, kilobytes in ipairs { 47, 48, 100, 300 } do
  plans.shared.variants[kilobytes .. " KB"] = function(t) return with_shared(t, 1024 * kilobytes) end
end

return cases.task("plans", plans)
