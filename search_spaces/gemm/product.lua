-- What the tasks built on the GEMM cores in kernels/gemm share. A core forms C = A B^T, where A is m x k and B is
-- n x k; a task says which of its tensors those are, and what becomes of C, by giving each family a Product.
local gemm = {}

---@alias Values table<string, any> a shape, a configuration, the tensors or the device

---@class Layout how a core hands C to the epilogue
---@field slices integer pieces of k whose sums reach the epilogue apart
---@field band_rows integer rows of C in one warp
---@field run_columns integer? neighbouring columns in one thread; absent if macros must not depend on the shape

---@class Epilogue
---@field defines Values
---@field args any[] the core's last arguments
---@field after Step[] the launches that follow the core

---@class Product
---@field folder string holds the task's simt.cu, mma.cu and hopper.cu
---@field sizes fun(s: Values): integer, integer the m and n of C
---@field operands fun(t: Values): table, table A and B
---@field bytes fun(s: Values): integer the least traffic
---@field needs_whole_sums boolean whether slices of k must be added up before the epilogue
---@field epilogue fun(layout: Layout, s: Values, t: Values, device: Values): Epilogue

-- KernelBench's small problem, which is all latency.
gemm.small_shape = { m = 128, k = 1024, n = 512 }

-- Into how many slices k may be cut: powers of two, up to the largest cluster that every GPU with clusters allows.
gemm.slice_counts = { 1, 2, 4, 8 }
local MIN_SLICE_K = 32

-- Rows of tiles taken together: about the square root of the blocks that a large GPU runs at once.
local DEFAULT_GROUP = 16

-- Where the slices of k are added up, for a product that needs whole sums.
local IN_CLUSTER, IN_NEXT_LAUNCH = "cluster", "launch"

---PyTorch's initial weights and bias for a linear layer with k inputs.
---@param k integer
---@return table
function gemm.linear_default(k)
  return uniform(-1 / math.sqrt(k), 1 / math.sqrt(k))
end

---The scale of x in the `tiny` input set.
---@param precision string
---@return number
function gemm.tiny_scale(precision)
  return precision == "fp16" and 1e-3 or 1e-12
end

---The class whose methods serve `precision`: tf32 has bf16's range, and for fp64 there is nothing better than fp32.
---@param precision string
---@return string
function gemm.method_class(precision)
  return precision == "bf16" and "tf32" or precision == "fp64" and "fp32" or precision
end

---Whether launches can overlap and blocks can form clusters.
---@param device Values
---@return boolean
function gemm.has_clusters(device)
  return device.arch >= 90
end

---The groups of four floats that each of `block` threads keeps of a row (kernels/gemm/row.cuh).
---@param k integer
---@param block integer
---@return integer
function gemm.row_items(k, block)
  return math.min(ceil_div(k, 4 * block), 8) -- 32 registers; more would cost occupancy
end

---@param product Product
---@param s Values
---@param tile_m integer
---@param tile_n integer
---@return integer
function gemm.tile_count(product, s, tile_m, tile_n)
  local m, n = product.sizes(s)
  return ceil_div(m, tile_m) * ceil_div(n, tile_n)
end

---Whether large tiles alone give most SMs work.
---@param product Product
---@param s Values
---@param device Values
---@return boolean
function gemm.fills_device(product, s, device)
  return gemm.tile_count(product, s, 128, 128) >= device.sm_count
end

---Adds to a family the constraints that keep a search away from tilings that cannot win on the shape.
---@param product Product
---@param family table
---@param general Values? a configuration whose tile every shape allows
function gemm.fit_to_shape(product, family, general)
  local LARGE_TILE, LONG_SLICE_K = 128 * 128, 8192
  local constraints = family.constraints
  function constraints.tile_suits_shape(tile_m, tile_n, shape, device)
    if general and tile_m == general.tile_m and tile_n == general.tile_n then
      return true
    elseif tile_m * tile_n >= LARGE_TILE then
      return 8 * gemm.tile_count(product, shape, 128, 128) >= device.sm_count
    end
    return gemm.tile_count(product, shape, 128, 128) < 2 * device.sm_count or math.min(shape.m, shape.n) < 128
  end
  -- Slices give idle SMs work. With a very long k they also keep the rounding of fp32 sums within its class.
  function constraints.slices_suit_shape(slices, tile_m, tile_n, shape, device)
    local blocks = slices * gemm.tile_count(product, shape, tile_m, tile_n)
    local fills_idle_sms = shape.k >= MIN_SLICE_K * slices and blocks <= 2 * device.sm_count
    return slices == 1 or fills_idle_sms or shape.k >= LONG_SLICE_K * slices
  end
end

---@param slices integer
---@param warp_blocks integer the 16 x 8 blocks of sums in one warp, which the cluster's ranks share out
---@param device Values
---@return boolean
local function cluster_can_add(slices, warp_blocks, device)
  return gemm.has_clusters(device) and slices > 1 and warp_blocks % slices == 0
end

---Adds to a tensor-core family the choice of where slices are added up, and the derived value `cluster_slices`.
---The family derives `warp_blocks`.
---@param product Product
---@param family table
function gemm.add_slice_sums(product, family)
  family.params.add_slices_in = product.needs_whole_sums and { IN_NEXT_LAUNCH, IN_CLUSTER } or { IN_NEXT_LAUNCH }
  function family.derived.cluster_slices(add_slices_in, slices)
    return add_slices_in == IN_CLUSTER and slices or 1
  end
  function family.constraints.cluster_can_add(add_slices_in, slices, warp_blocks, device)
    return add_slices_in ~= IN_CLUSTER or cluster_can_add(slices, warp_blocks, device)
  end
end

---Completes a configuration with as many slices as give each SM one block, added up in a cluster where that can be.
---@param product Product
---@param config Values
---@param warp_blocks integer? absent to leave the slices to the next launch
---@param s Values
---@param device Values
---@param max_slices integer?
---@return Values config
function gemm.sliced_to_fill(product, config, warp_blocks, s, device, max_slices)
  local tiles = gemm.tile_count(product, s, config.tile_m, config.tile_n)
  for _, slices in ipairs(gemm.slice_counts) do
    local useful = tiles * slices <= device.sm_count and s.k >= MIN_SLICE_K * slices
    if slices == 1 or (useful and slices <= (max_slices or slices)) then
      config.slices = slices
    end
  end
  if warp_blocks and product.needs_whole_sums and cluster_can_add(config.slices, warp_blocks, device) then
    config.add_slices_in = IN_CLUSTER
  end
  return config
end

---The shared memory of kernels/gemm/cluster_sum.cuh: a tile of floats, and a barrier.
---@param cluster_slices integer
---@param tile_m integer
---@param tile_n integer
---@return integer
function gemm.cluster_sum_bytes(cluster_slices, tile_m, tile_n)
  return cluster_slices > 1 and 4 * tile_m * tile_n + 16 or 0
end

---@param product Product
---@param s Values
---@param unit string
---@param parts integer an operand in two parts takes three products
---@return table
function gemm.work(product, s, unit, parts)
  return { bytes = product.bytes(s), flops = 2 * s.m * s.n * s.k * (2 * parts - 1), unit = unit }
end

---@class CoreLaunch
---@field core string "simt", "mma" or "hopper"
---@field slices integer
---@field group integer? rows of tiles that are taken together
---@field operands any[]? the core's first arguments, if they are not A and B
---@field launch table the other fields of the launch

---The cores' launches, each completed with the task's epilogue, and the launches after them.
---@param product Product
---@param layout Layout of every core
---@param cores CoreLaunch[]
---@param s Values
---@param t Values
---@param device Values
---@return Step[]
function gemm.steps(product, layout, cores, s, t, device)
  local epilogue = product.epilogue(layout, s, t, device)
  local m, n = product.sizes(s)
  local steps = {}
  for i, core in ipairs(cores) do
    local fields = core.launch
    fields.source = product.folder .. "/" .. core.core .. ".cu"
    fields.kernel = "gemm_" .. core.core
    fields.args = {}
    local problem = { m, n, s.k, core.slices, core.group or DEFAULT_GROUP }
    for _, list in ipairs { core.operands or { product.operands(t) }, problem, epilogue.args } do
      table.move(list, 1, #list, #fields.args + 1, fields.args)
    end
    for name, value in pairs(epilogue.defines) do
      fields.defines[name] = value
    end
    steps[i] = launch(fields)
  end
  return { steps, table.unpack(epilogue.after) }
end

return gemm
