-- Every shipped task on this machine's GPUs: scripts/nightly scripts/nightly_examples/shipped.lua --out results
return {
  time = "8m",
  budget = 100,
  tasks = {
    "batch_norm",
    "gibbs",
    { space = "dilated_conv", precisions = { "all" } },
    { space = "gemm_gelu", precisions = { "all" } },
    { space = "lenet5", precisions = { "fp32", "tf32" } },
    { space = "linear_gelu", precisions = { "all" } },
    -- Last, since its first valid network is completed whatever time that takes from the tasks after it.
    { space = "densenet201", precisions = { "all" } },
  },
}
