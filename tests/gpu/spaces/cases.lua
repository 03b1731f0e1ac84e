-- Joins small tasks into one, with a shape and a family for each, so that one start of `tune` serves them all.
-- A case has `tensors()`, `reference(t)`, `variants = { NAME = function(t, device) }` and perhaps `work(p)`
-- and the name of a `default` variant.
-- The variant named `right` is listed first and is slowed down: any other wins unless the tuner refuses it.
local cases = { N = 1000 }

local BLOCK = 256
-- About 100 us.
local HANDICAP_CYCLES = 200000

-- Returns a function that launches a kernel of `source` with at least `threads` threads.
function cases.launcher(source)
  return function(kernel, threads, ...)
    return launch { source = source, kernel = kernel, grid = ceil_div(threads, BLOCK), block = BLOCK, args = { ... } }
  end
end

local run = cases.launcher("common.cu")

function cases.twice(t)
  return run("scale", t.x.count, t.x, t.y, t.x.count, 2.0)
end

-- The case y = 2 x, with `changes` to its fields.
function cases.doubling(variants, changes)
  variants.right = variants.right or cases.twice
  local case = {
    tensors = function() return { x = input("f32", cases.N), y = output("f32", cases.N) } end,
    reference = function(t) return { y = ref.scale(t.x, 2) } end,
    variants = variants,
  }
  for field, value in pairs(changes or {}) do case[field] = value end
  return case
end

local function family_of(case, number, names)
  return {
    params = { variant = names },
    constraints = { own_shape = function(which) return which == number end },
    default = { variant = case.default or names[1] },
    work = case.work,
    plan = function(p, _, t, device)
      local steps = case.variants[p.variant](t, device)
      return p.variant == "right" and { steps, run("linger", 1, HANDICAP_CYCLES) } or steps
    end,
  }
end

-- With `apart`, each variant is the best of a family of its own, and so is vetted whatever its speed.
function cases.task(name, named, apart)
  local listed, shapes, families = {}, {}, {}
  for case_name, case in pairs(named) do
    listed[#listed + 1] = case
    shapes[case_name] = { which = #listed }
    local names = {}
    for variant in pairs(case.variants) do table.insert(names, variant == "right" and 1 or #names + 1, variant) end
    for i, variant in ipairs(apart and names or { names }) do
      families[i == 1 and case_name or case_name .. "_" .. variant] =
        family_of(case, #listed, apart and { variant } or names)
    end
  end
  return task {
    name = name,
    shapes = shapes,
    families = families,
    tensors = function(s) return listed[s.which].tensors() end,
    reference = function(t, s) return listed[s.which].reference(t) end,
    baseline = false,
  }
end

return cases
