// The product of gemm_gelu on TMA and wgmma. The core comes second because it uses the epilogue.
#include "tasks/gemm_gelu/epilogue.cuh"

#include "gemm/hopper.cuh"
