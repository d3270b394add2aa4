# @package _global_
defaults:
  - override /model: cnn
  - override /partition: dirichlet

data:
  name: cifar100
  about: 60,000 colour photographs of 32x32 pixels, 100 classes
  path: null
  limit: null

rounds: 25
eval_every: 5
train:
  lr: 0.05
  batch_size: 32
