# @package _global_
defaults:
  - override /model: cnn
  - override /partition: dirichlet

data:
  name: fashion_mnist
  about: 70,000 pictures of clothes, 28x28 pixels, 10 classes
  path: null
  limit: null

rounds: 15
eval_every: 3
train:
  lr: 0.05
  batch_size: 32
