# @package _global_
defaults:
  - override /model: cnn
  - override /partition: natural

data:
  name: common_cause
  about: Each client sees one MNIST digit, which is most often a hidden common one
  path: null
  limit: 10000
  pool: 100
  agreement: 0.8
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
