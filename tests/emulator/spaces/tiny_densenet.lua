-- All of DenseNet-201's stages, with four layers and a small image.
local network = require "densenet201.network"

return network({ 2, 2 }, {
  name = "tiny_densenet",
  shapes = { one = { batch = 1, classes = 7 } },
  baseline = false,
}, 24)
