-- DenseNet-201's stages at all four sizes of map, with few enough layers that many variants take seconds.

local network = require "densenet201.network"

return network({ 6, 4, 4, 5 }, {
  name = "shallow_densenet",
  shapes = { one = { batch = 1, classes = 1 }, three = { batch = 3, classes = 37 } },
  baseline = false,
})
