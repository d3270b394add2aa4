name: timm
about: A pretrained image backbone from timm, by model.name
backbone: resnet18.a1_in1k
pretrained: true
size: auto
lora: null
weights: null
freeze: false
head: null
local_batchnorm: false
width: 1.0
