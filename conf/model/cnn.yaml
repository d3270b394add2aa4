name: cnn
about: Two 5x5 convolutions (32, 64) with pooling, then 512 units
weights: null
freeze: false
head: null
local_batchnorm: false
width: 1.0
