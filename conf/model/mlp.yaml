name: mlp
about: Fully connected layers with ReLU
hidden: [200]
weights: null
freeze: false
head: null
local_batchnorm: false
width: 1.0
