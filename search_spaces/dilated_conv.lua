-- x + conv1d(ReLU(BN(x))): three taps, padding equal to the dilation, all channels to all channels, with a bias.
-- The default of the `simt` family is valid for every shape and compiles no size into the kernels.

local statistics = require "batch_norm.statistics"
local tensor_core_families = require "dilated_conv.tensor_cores"

local TAPS = 3

---Taps that fall in the padding are not counted.
---@param s table
---@return table
local function least_work(_, s)
  local taps = s.length + 2 * math.max(s.length - s.dilation, 0)
  return {
    bytes = 4 * s.channels * (2 * s.n * s.length + TAPS * s.channels + 5),
    flops = 2 * s.n * taps * s.channels * s.channels,
  }
end

local families = tensor_core_families(least_work)
families.auto = auto

-- fp32 multiply-adds, for any GPU.
families.simt = {
  params = {
    tile_channels = { 32, 64, 128 },
    tile_positions = { 32, 64, 128 },
    thread_channels = { 4, 8 },
    thread_positions = { 4, 8 },
    -- Input channels in a stage.
    chunk = { 4, 8, 16 },
    stages = { 1, 2 },
    vector = { 4, 1 },
  },
  derived = {
    threads = function(tile_channels, tile_positions, thread_channels, thread_positions)
      return tile_channels // thread_channels * (tile_positions // thread_positions)
    end,
    -- The kernel asserts that this is its layout's size.
    shared_bytes = function(stages, chunk, tile_channels, tile_positions)
      return stages * 4 * TAPS * chunk * (tile_channels + tile_positions)
    end,
  },
  constraints = {
    whole_vectors = function(length, vector) return length % vector == 0 end,
    block_size = function(threads) return threads >= 64 and threads <= 512 end,
    even_loads = function(threads, tile_positions, chunk)
      return threads % tile_positions == 0 and chunk * tile_positions % threads == 0
    end,
    -- Each channel that a thread loads waits in six registers.
    registers = function(threads, tile_positions, chunk) return chunk * tile_positions <= 8 * threads end,
    shared_fits = function(shared_bytes, device) return shared_bytes <= device.max_shared_bytes end,
  },
  default = {
    tile_channels = 64, tile_positions = 128, thread_channels = 8, thread_positions = 8, chunk = 4, stages = 2,
    vector = 1,
  },
  hints = {
    { tile_channels = 128, tile_positions = 128, thread_channels = 8, thread_positions = 8, chunk = 8, stages = 2 },
    { tile_channels = 32, tile_positions = 64, thread_channels = 4, thread_positions = 4, chunk = 8, stages = 2 },
  },
  work = least_work,
  plan = function(p, s, t)
    local inputs, outputs = round_up(s.channels, p.chunk), round_up(s.channels, p.tile_channels)
    local weights, norms = scratch("f32", inputs, TAPS, outputs), scratch("f32", inputs, 4)
    return {
      launch {
        source = "tasks/dilated_conv/transpose.cu",
        grid = ceil_div(inputs * TAPS * outputs, 256),
        block = 256,
        defines = {},
        args = {
          t.weight, t.gamma, t.beta, t.mean, t.variance, statistics.EPSILON, weights, norms,
          s.channels, inputs, outputs,
        },
      },
      launch {
        source = "tasks/dilated_conv/simt.cu",
        grid = s.n * ceil_div(s.length, p.tile_positions) * (outputs // p.tile_channels),
        block = p.threads,
        shared_bytes = p.shared_bytes,
        defines = {
          TILE_CHANNELS = p.tile_channels, TILE_POSITIONS = p.tile_positions, THREAD_CHANNELS = p.thread_channels,
          THREAD_POSITIONS = p.thread_positions, CHUNK = p.chunk, STAGES = p.stages, VECTOR = p.vector,
          SHARED_BYTES = p.shared_bytes,
        },
        args = { t.x, weights, norms, t.bias, t.y, s.channels, s.length, math.min(s.dilation, s.length) },
      },
    }
  end,
}

return task {
  name = "dilated_conv",
  description = "x + conv1d(ReLU(BN(x))) with three dilated taps",
  shapes = { large = { n = 32, channels = 256, length = 4096, dilation = 128 } },
  tensors = function(s)
    -- PyTorch's initial weights for a convolution.
    local bound = 1 / math.sqrt(TAPS * s.channels)
    return statistics.declare({
      x = input("f32", s.n, s.channels, s.length),
      weight = input("f32", s.channels, s.channels, TAPS):from(uniform(-bound, bound)),
      bias = input("f32", s.channels):from(uniform(-bound, bound)),
      y = output("f32", s.n, s.channels, s.length),
    }, s.channels)
  end,
  reference = function(t, s)
    local activations = ref.relu(statistics.normalise(t))
    local options = { stride = 1, padding = s.dilation, dilation = s.dilation }
    return { y = ref.add(t.x, ref.conv(activations, t.weight, t.bias, options)) }
  end,
  -- The weight must survive the class's range as well as x.
  input_sets = function(_, precision)
    return { huge_weight = { weight = uniform(-1, 1):times(precision == "fp16" and 1e3 or 1e12) } }
  end,
  families = families,
  default_family = "simt",
  general = { family = "simt" },
}
