-- One convolution of `rank` dimensions, with a prologue and an epilogue.
local PROLOGUES = {
  ref.neg,
  function(x) return ref.relu(ref.add(x, ref.reshape(ref.sin(ref.arange(x.shape[2])), -1, 1, 1))) end,
  function(x) return ref.sub(x, ref.slice(x, 2, 0, 1)) end,
}

return task {
  name = "convolutions",
  shapes = { tiny = { inputs = 19, outputs = 11, size = 9 } },
  shape_defaults = { images = 2, rank = 2, taps = 3, stride = 1, padding = 1, dilation = 1, groups = 1, transposed = 0,
                     bits = 32, weights = 0, prologue = 1 },
  tensors = function(s)
    local type, x, y = s.bits == 16 and "bf16" or "f32", { s.images, s.inputs }, { s.images, s.outputs }
    local weight = s.transposed > 0 and { s.inputs, s.outputs // s.groups } or { s.outputs, s.inputs // s.groups }
    local extent = (s.taps - 1) * s.dilation + 1 - 2 * s.padding
    for dim = 3, 2 + s.rank do
      x[dim], weight[dim] = s.size + 2 * (dim - 3), s.taps
      y[dim] = s.transposed > 0 and (x[dim] - 1) * s.stride + extent or (x[dim] - extent) // s.stride + 1
    end
    local filters = input(type, weight):from(normal(0, 0.1))
    return { x = input(type, x), weight = s.weights > 0 and filters:weight() or filters,
             bias = input(type, s.outputs):from(normal(0, 1)), y = output(type, y) }
  end,
  reference = function(t, s)
    local options = { stride = s.stride, padding = s.padding, dilation = s.dilation, groups = s.groups }
    local convolve = s.transposed > 0 and ref.conv_transpose or ref.conv
    local y = convolve(s.prologue > 0 and PROLOGUES[s.prologue](t.x) or t.x, t.weight, t.bias, options)
    return { y = ref.mul(y, ref.tanh(ref.softplus(y))) }
  end,
}
