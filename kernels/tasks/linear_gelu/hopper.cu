// The product of linear_gelu on TMA and wgmma. The core comes second because it uses the epilogue.
#include "tasks/linear_gelu/epilogue.cuh"

#include "gemm/hopper.cuh"
