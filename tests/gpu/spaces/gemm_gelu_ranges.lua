-- The shipped gemm_gelu, on inputs of a wide range.
return require("operand_ranges")("gemm_gelu")
