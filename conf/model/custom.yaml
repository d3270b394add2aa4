name: custom
about: Your own, from model.factory=file.py:function
factory: null
lora: null
weights: null
freeze: false
head: null
local_batchnorm: false
width: 1.0
