// The product of gemm_gelu on mma.sync. The core comes second because it uses the epilogue.
#include "tasks/gemm_gelu/epilogue.cuh"

#include "gemm/mma.cuh"
