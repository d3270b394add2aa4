name: linear
about: Logistic or linear regression
weights: null
freeze: false
head: null
local_batchnorm: false
width: 1.0
