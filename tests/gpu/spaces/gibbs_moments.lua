-- Runs the shipped gibbs kernels for many sweeps from a distant start. A variant is right when the chains' mean is mu
-- and their covariance is the inverse of the precision matrix, both within sampling error. The `control` family is
-- the same kernel misused, and must fail.
local gibbs = require "gibbs"

-- A sweep shrinks the distance from the target several times over, so this many leave no trace of the start.
local SWEEPS = 16
local DIM = 32

local function matrix_launch(kernel, grid, ...)
  return launch { source = "gibbs_moments.cu", kernel = kernel, grid = grid, block = { DIM, DIM },
                  defines = { DIM = DIM }, args = { ... } }
end

local function chain_plan(sweep, count, fresh_noise, p, s, t, device)
  local states = { scratch("f32", s.chains, DIM), scratch("f32", s.chains, DIM) }
  local steps, x = {}, t.start
  for i = 1, count do
    local noise, y = t.noise:at(fresh_noise and (i - 1) * x.count or 0), states[i % 2 + 1]
    steps[i] = sweep(p, s, { x = x, y = y, noise = noise, precision = t.precision, mu = t.mu }, device)
    x = y
  end
  local sums, products, inverse = scratch("f64", DIM), scratch("f64", DIM, DIM), scratch("f32", DIM, DIM)
  return {
    steps, fill { buffer = sums }, fill { buffer = products },
    matrix_launch("add_moments", 2 * device.sm_count, x, t.mu, s.chains, sums, products),
    matrix_launch("invert", 1, t.precision, inverse),
    matrix_launch("judge", 1, sums, products, t.mu, inverse, s.chains, t.average, t.covariance),
  }
end

-- A declared family keeps its fields in the forms of tuner/script/api/families.lua.
local function redeclared(shipped)
  local family = { params = {}, derived = {}, constraints = {}, default = shipped.default, hints = shipped.hints }
  for _, parameter in ipairs(shipped.parameters) do family.params[parameter.name] = parameter.values end
  for _, rule in pairs(shipped.derived) do family.derived[rule.name] = rule.run end
  for _, rule in pairs(shipped.constraints) do family.constraints[rule.name] = rule.run end
  family.plan = function(...) return chain_plan(shipped.plan, SWEEPS, true, ...) end
  return family
end

local families, sweeps = {}, {}
for _, shipped in ipairs(gibbs.families) do
  if not shipped.is_generated then
    families[shipped.name], sweeps[shipped.name] = redeclared(shipped), shipped.plan
  end
end

families.control = {
  params = { variant = { "one_sweep", "same_noise" } },
  hints = { { variant = "same_noise" } },
  plan = function(p, ...)
    return chain_plan(sweeps.looped, p.variant == "one_sweep" and 1 or SWEEPS, p.variant ~= "same_noise",
                      { block = 256, unroll = 8 }, ...)
  end,
}

local START, NOISE = normal(10, 3), normal(0, 1)

return task {
  name = "gibbs_moments",
  shapes = { many = { chains = 1 << 18, dim = DIM } },
  tensors = function(s)
    local shipped = gibbs.tensors(s)
    return {
      start = input("f32", s.chains, DIM):promised(START), noise = input("f32", SWEEPS, s.chains, DIM):promised(NOISE),
      precision = shipped.precision, mu = shipped.mu,
      average = output("f32", DIM), covariance = output("f32", DIM, DIM),
    }
  end,
  -- The claim holds only for standard normal noise.
  input_sets = function() return { ramp = { noise = NOISE } } end,
  magnitudes = false,
  reference = function(t)
    return { copy { from = t.mu, to = t.average }, matrix_launch("invert", 1, t.precision, t.covariance) }
  end,
  families = families,
  default_family = "looped",
}
