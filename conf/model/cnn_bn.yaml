name: cnn_bn
about: The cnn with BatchNorm after each hidden layer
weights: null
freeze: false
head: null
local_batchnorm: false
width: 1.0
