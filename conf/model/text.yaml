name: text
about: A bag of word embeddings and a linear layer, for texts or integer tokens
weights: null
freeze: false
head: null
local_batchnorm: false
width: 1.0
