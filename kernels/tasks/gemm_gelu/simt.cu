// The product of gemm_gelu on FMA units. The core comes second because it uses the epilogue.
#include "tasks/gemm_gelu/epilogue.cuh"

#include "gemm/simt.cuh"
