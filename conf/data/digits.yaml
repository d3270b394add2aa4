# @package _global_
defaults:
  - override /model: mlp
  - override /partition: dirichlet

data:
  name: digits
  about: 1,797 handwritten digits of 8x8 pixels; ships with scikit-learn
  path: null
  limit: null

rounds: 40
train:
  lr: 0.1
  batch_size: 16
