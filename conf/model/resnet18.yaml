name: resnet18
about: ResNet-18 with the 3x3 stem for small images
weights: null
freeze: false
head: null
local_batchnorm: false
width: 1.0
