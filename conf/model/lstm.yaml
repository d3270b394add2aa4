name: lstm
about: An embedding and a stacked LSTM, for texts, tokens or sequences of vectors
embedding: 32
hidden: 128
layers: 2
weights: null
freeze: false
head: null
local_batchnorm: false
width: 1.0
