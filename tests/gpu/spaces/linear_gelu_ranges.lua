-- The shipped linear_gelu, on inputs of a wide range.
return require("operand_ranges")("linear_gelu")
