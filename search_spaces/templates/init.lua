-- The templates, in the order in which they are offered each node. See docs/templates.md.
return {
  "scatter",
  "map",
  "matmul",
  "conv",
  "conv_transpose",
}
