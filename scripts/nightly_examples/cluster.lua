-- Two models of GPU behind Slurm. Put your cluster's partition and resource names in `sbatch`.
return {
  scheduler = "slurm",
  out = "results",
  time = "45m",
  budget = 2000,
  architectures = {
    h100 = { shards = 8, sbatch = { "--partition=gpu", "--gres=gpu:h100:1", "--cpus-per-task=16", "--time=60" } },
    a100 = { shards = 4, sbatch = { "--partition=gpu", "--gres=gpu:a100:1", "--cpus-per-task=16", "--time=60" } },
  },
  tasks = {
    { space = "linear_gelu", shapes = { "large", "m=8192,k=1024,n=4096" }, precisions = { "tf32", "fp16" },
      exports = { { format = "c", path = "include/linear_gelu.h" } } },
    { space = "batch_norm", budget = 400, time = "5m" },
  },
}
