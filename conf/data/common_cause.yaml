# @package _global_
defaults:
  - override /model: cnn
  - override /partition: natural

data:
  name: common_cause
  about: Each client sees one MNIST digit, which is most often a hidden common one
  path: null
  limit: 6000
  pool: 100
  agreement: 0.8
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
