# @package _global_
defaults:
  - override /model: cnn
  - override /partition: natural

data:
  name: pairwise10
  about: Each client sees one MNIST digit, and neighbours' digits sum to 10
  path: null
  limit: 6000
  pool: 25
  central: false
  algorithm_defaults:
    pace: 4.0
    noise: 1.0

partition:
  clients: 4

rounds: 15
eval_every: 5
train:
  optimizer: adam
  lr: 0.002
  batch_size: 32
  steps: 30
