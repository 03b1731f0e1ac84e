-- The four tensors of an inference batch norm, drawn at random: the usual defaults would make it an identity.

local statistics = {}

-- PyTorch's default.
statistics.EPSILON = 1e-5

---Adds `gamma`, `beta`, `mean` and `variance` to a task's tensors.
---@param tensors table<string, table>
---@param channels integer
---@return table<string, table> tensors
function statistics.declare(tensors, channels)
  tensors.gamma = input("f32", channels):from(uniform(0.5, 1.5))
  tensors.beta = input("f32", channels):from(normal(0, 0.2))
  tensors.mean = input("f32", channels):from(normal(0, 0.2))
  tensors.variance = input("f32", channels):from(uniform(0.5, 1.5))
  return tensors
end

---The reference's batch norm of `t.x`.
---@param t table<string, table>
---@return table
function statistics.normalise(t)
  return ref.batch_norm(t.x, {
    weight = t.gamma, bias = t.beta, mean = t.mean, variance = t.variance, epsilon = statistics.EPSILON,
  })
end

return statistics
