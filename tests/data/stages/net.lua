-- A network for testing the supervisor against the fake workers. A test's own script alters the fields of `net`, and
-- returns net.task(). A variant is { nanoseconds for each unit of size, an Act of the fake GPU worker, in_place = extra
-- nanoseconds inside a network, fate = what the fake compile worker does with it }.
local net = {
  WRONG = 1, FAULT = 2, BAD_ACCESS = 10, RACE = 11, WAIT = 12, WRONG_IN_NETWORK = 13, WRONG_ON_CAPTURED = 14,
  WRONG_IN_VETTING = 15, WRONG_IF_DELAYED = 16,
  variants = { dense = { { 100 }, { 80 }, { 60 } }, pool = { { 50 }, { 40 } } },
  -- Each layout is a list of calls { stage, size } and of launches of the task's own, { own = variant }.
  layouts = { { { "dense", 100 }, { "pool", 10 }, { "dense", 100 } } },
  -- The variants of a family that calls no stage.
  single = nil,
  -- For a stage, the variants of a second family, which is called "rival".
  rivals = {},
}

local function run(variant, code, size, y)
  return launch { source = "toy.cu", grid = 1, block = 32, shared_bytes = variant.in_place,
                  defines = { CODE = code, FATE = variant.fate }, args = { y, variant[1] * size, variant[2] or 0 } }
end

local function numbers(list)
  local values = {}
  for i = 1, #list do values[i] = i end
  return values
end

local function tensors() return { x = input("f32", 32), w = input("f32", 4, 8):weight(), y = output("f32", 32) } end

local function reference(t) return run({ 1000 }, 0, 1, t.y) end

local function stage_family(variants, codes_before)
  return {
    params = { v = numbers(variants) },
    plan = function(p, s, t) return run(variants[p.v], codes_before + p.v, s.size, t.y) end,
  }
end

function net.task()
  local stages = {}
  for name, variants in pairs(net.variants) do
    local fields = { name = name, dimensions = { "size" }, tensors = tensors, reference = reference }
    local usual = stage_family(variants, 0)
    if net.rivals[name] then
      fields.families = { usual = usual, rival = stage_family(net.rivals[name], #variants) }
      fields.default_family = "usual"
    else
      fields.params, fields.plan = usual.params, usual.plan
    end
    stages[name] = stage(fields)
  end
  local families = {}
  families.staged = {
    params = { layout = numbers(net.layouts) },
    plan = function(p, _, t)
      local steps, x = {}, t.x
      for i, item in ipairs(net.layouts[p.layout]) do
        local y = i == #net.layouts[p.layout] and t.y or scratch("f32", 32)
        steps[i] = item.own and run(item.own, 0, 1, y) or
          stages[item[1]] { label = item[1] .. i, shape = { size = item[2] }, tensors = { x = x, w = t.w, y = y } }
        x = y
      end
      return steps
    end,
  }
  families.single = net.single and {
    params = { v = numbers(net.single) },
    plan = function(p, _, t) return run(net.single[p.v], p.v, 1, t.y) end,
  }
  return task { name = "toy", shapes = { small = { n = 32 } }, tensors = tensors, reference = reference,
                families = families, default_family = "staged" }
end

return net
