# @package _global_
defaults:
  - override /model: cnn
  - override /partition: dirichlet

data:
  name: mnist
  about: 70,000 handwritten digits of 28x28 pixels
  path: null
  limit: null

rounds: 10
eval_every: 2
train:
  lr: 0.05
  batch_size: 32
