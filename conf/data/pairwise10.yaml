# @package _global_
defaults:
  - override /model: cnn
  - override /partition: natural

data:
  name: pairwise10
  about: Each client sees one MNIST digit, and neighbours' digits sum to 10
  path: null
  limit: 10000
  pool: 25
  central: false

partition:
  clients: 4

rounds: 30
eval_every: 10
train:
  optimizer: adam
  lr: 0.002
  batch_size: 32
  steps: 30
