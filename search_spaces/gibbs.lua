-- One Gibbs sweep of many chains of a multivariate Gaussian. For each i in order, with P the precision matrix,
--   x_i = mu_i - sum over j ~= i of P_ij (x_j - mu_j) / P_ii + noise_i / sqrt(P_ii)
-- The default of the `looped` family is valid for every shape and compiles no size into the kernel.

local WARP = 32

---Draws R R' + 2 I, with R normal and of deviation 0.1: symmetric and positive definite.
---@param dim integer
---@return table distribution
local function precision_matrix(dim)
  local root
  return values(function(index, random)
    if index == 0 or not root then
      root = {}
      for k = 1, dim * dim do
        root[k] = 0.1 * math.sqrt(-2 * math.log(1 - random())) * math.cos(2 * math.pi * random())
      end
    end
    local row, column = index // dim * dim, index % dim * dim
    local sum = row == column and 2.0 or 0.0
    for k = 1, dim do
      sum = sum + root[row + k] * root[column + k]
    end
    return sum
  end)
end

---@param lanes integer
---@param thread_chains integer
---@param block integer
---@param changes? table to the other parameters
---@return table
local function hint(lanes, thread_chains, block, changes)
  local config = { lanes = lanes, thread_chains = thread_chains, block = block, matrix = "shared", staged = false }
  for name, value in pairs(changes or {}) do
    config[name] = value
  end
  return config
end

-- The dimension is compiled in and the state lives in registers.
local unrolled = {
  params = {
    -- Where the precision matrix is read from.
    matrix = { "shared", "constant", "global" },
    -- Lanes that share a chain, and chains that share a thread.
    lanes = { 1, 2, 4, 8, 16, 32 },
    thread_chains = { 1, 2, 4 },
    -- Moves the chains through shared memory, so that global accesses are coalesced.
    staged = { false, true },
    vector = { 4, 1 },
    -- Of the loops over a chain's lanes.
    unroll = { "full", "none" },
    block = { 32, 64, 128, 256, 512 },
    -- How far ahead of a block's own states and noise it asks others into L2.
    prefetch_mib = { 0, 4, 8, 12 },
  },
  derived = {
    padded_dim = function(dim, lanes) return round_up(dim, 4 * lanes) end,
    thread_coordinates = function(padded_dim, lanes, thread_chains) return padded_dim // lanes * thread_chains end,
    block_chains = function(block, lanes, thread_chains) return block // lanes * thread_chains end,
    prefetch_blocks = function(prefetch_mib, block_chains, dim)
      return ceil_div(prefetch_mib << 20, 8 * dim * block_chains)
    end,
    -- The mean, the matrix, and the chains' states and noise. The kernel asserts that this is its layout's size.
    shared_bytes = function(matrix, staged, padded_dim, block_chains)
      local quads = padded_dim // 4
      local matrix_quads = matrix == "shared" and padded_dim * quads or 0
      return 16 * (quads + matrix_quads + (staged and 2 * block_chains * (quads | 1) or 0))
    end,
  },
  constraints = {
    whole_vectors = function(dim, vector) return dim % vector == 0 end,
    lanes_have_work = function(dim, lanes) return lanes == 1 or 2 * lanes < dim end,
    something_to_unroll = function(lanes, unroll) return lanes > 2 or unroll == "full" end,
    only_shared_is_padded = function(matrix, dim, padded_dim) return matrix == "shared" or dim == padded_dim end,
    -- Constant memory serves one address at a time.
    uniform_constants = function(matrix, lanes) return matrix ~= "constant" or lanes == 1 end,
    -- A coordinate takes two registers, and the rest about 48.
    registers = function(thread_coordinates, block, device)
      return 2 * thread_coordinates + 48 <= math.min(255, device.registers_per_sm // block)
    end,
    -- Longer code is slow to compile and overflows the instruction cache.
    code_size = function(thread_coordinates, padded_dim) return thread_coordinates * padded_dim <= 2304 end,
    short_enough_to_unroll = function(padded_dim, lanes, unroll)
      return unroll == "none" or padded_dim <= 64 and lanes <= 8
    end,
    has_bulk_prefetch = function(prefetch_mib, vector, device)
      return prefetch_mib == 0 or vector == 4 and device.arch >= 90
    end,
    something_to_prefetch = function(prefetch_blocks, block_chains, chains)
      return prefetch_blocks * block_chains < chains
    end,
    shared_fits = function(shared_bytes, device) return shared_bytes <= device.max_shared_bytes end,
  },
  default = function(s)
    return { lanes = s.dim > 128 and 32 or s.dim > 64 and 16 or s.dim > 8 and 4 or 1, block = 128 }
  end,
  hints = function(s, device)
    local staged, rolled = { staged = true }, { unroll = "none" }
    if s.chains < 256 * device.sm_count then
      -- Latency: spread each chain over many lanes, with about one block for each multiprocessor.
      return {
        hint(8, 1, 256), hint(4, 1, 128), hint(8, 2, 128), hint(8, 1, 256, rolled), hint(8, 1, 128),
        hint(4, 1, 128, rolled), hint(4, 1, 64), hint(8, 2, 128, staged), hint(8, 2, 128, { matrix = "global" }),
        hint(2, 1, 64), hint(16, 2, 128), hint(32, 2, 256),
      }
    end
    -- Throughput: several chains a thread share each read of the matrix.
    local ahead = { prefetch_mib = 8 }
    return {
      hint(4, 2, 128, ahead), hint(4, 4, 128, ahead), hint(4, 4, 128), hint(4, 2, 128),
      hint(1, 1, 128, staged), hint(2, 2, 128, staged),
      hint(1, 1, 128, { staged = true, prefetch_mib = 8 }), hint(1, 1, 128, { staged = true, matrix = "constant" }),
      hint(8, 2, 128), hint(32, 4, 256),
    }
  end,
  plan = function(p, s, t)
    return launch {
      source = "tasks/gibbs/unrolled.cu",
      grid = ceil_div(s.chains, p.block_chains),
      block = p.block,
      shared_bytes = p.shared_bytes,
      defines = {
        DIM = s.dim, MATRIX = p.matrix, LANES = p.lanes, CHAINS = p.thread_chains, STAGED = p.staged, VECTOR = p.vector,
        UNROLL = p.unroll == "full" and p.lanes or 1, BLOCK = p.block, SHARED_BYTES = p.shared_bytes,
        PREFETCH = p.prefetch_blocks,
      },
      -- Square roots and reciprocals become one instruction each.
      options = { "--ftz=true" },
      constants = p.matrix == "constant" and { constant_precision = t.precision } or nil,
      args = { t.x, t.noise, t.precision, t.mu, t.y, i64(s.chains) },
    }
  end,
}

-- A warp a chain, for any dimension.
local looped = {
  params = { block = { 64, 256 }, unroll = { 1, 8 } },
  default = { block = 256, unroll = 8 },
  hints = { { block = 64, unroll = 8 } },
  plan = function(p, s, t)
    return launch {
      source = "tasks/gibbs/looped.cu",
      grid = ceil_div(s.chains, p.block // WARP),
      block = p.block,
      defines = { UNROLL = p.unroll },
      args = { t.x, t.noise, t.precision, t.mu, t.y, i64(s.chains), s.dim },
    }
  end,
}

return task {
  name = "gibbs",
  description = "one Gibbs sweep of many chains of a multivariate Gaussian",
  shapes = {
    small = { chains = 4096, dim = 32 },
    large = { chains = 1 << 20, dim = 32 },
  },
  tensors = function(s)
    return {
      x = input("f32", s.chains, s.dim),
      noise = input("f32", s.chains, s.dim),
      precision = input("f32", s.dim, s.dim):promised(precision_matrix(s.dim)),
      mu = input("f32", s.dim),
      y = output("f32", s.chains, s.dim),
    }
  end,
  -- The sweep is a triangular system: tril(P) (y - mu) = sqrt(diag(P)) noise - triu(P, 1) (x - mu).
  reference = function(t)
    local old_terms = ref.matmul(ref.sub(t.x, t.mu), ref.transpose(ref.triu(t.precision, 1)))
    local right = ref.sub(ref.mul(t.noise, ref.sqrt(ref.diagonal(t.precision))), old_terms)
    local centred = ref.solve_triangular(ref.transpose(ref.tril(t.precision, 0)), right, { upper = true, left = false })
    return { y = ref.add(centred, t.mu) }
  end,
  work = function(_, s)
    return { bytes = 4 * s.dim * (3 * s.chains + s.dim + 1), flops = 2 * s.chains * s.dim * s.dim }
  end,
  families = { auto = auto, looped = looped, unrolled = unrolled },
  default_family = "looped",
  general = { family = "looped" },
}
