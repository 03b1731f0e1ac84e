-- DenseNet-201 without bottlenecks, on images of 3 x 224 x 224. Its stages are in densenet201/layers.lua, for the
-- dense layers, and densenet201/joints.lua, for the rest.

local network = require "densenet201.network"

return network({ 6, 12, 48, 32 }, {
  name = "densenet201",
  description = "DenseNet-201 inference, every layer on tuned kernels",
  shapes = { large = { batch = 10, classes = 10 } },
  shape_defaults = { classes = 10 },
})
