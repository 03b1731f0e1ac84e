// The product of linear_gelu on FMA units. The core comes second because it uses the epilogue.
#include "tasks/linear_gelu/epilogue.cuh"

#include "gemm/simt.cuh"
