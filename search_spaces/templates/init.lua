-- The templates, in the order in which they are offered each node. See docs/templates.md.
return {
  "conv_channels_last",
  "channelwise",
  "attention",
  "scatter",
  "depthwise",
  "conv",
  "conv_transpose",
  "matmul",
  "pool",
  "reduce",
  "rows",
  "scan",
  "topk",
  "recurrent",
  "map",
}
