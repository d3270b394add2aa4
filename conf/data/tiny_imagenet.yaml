# @package _global_
defaults:
  - override /model: cnn
  - override /partition: dirichlet

data:
  name: tiny_imagenet
  about: 110,000 colour photographs of 64x64 pixels, 200 classes
  path: null
  limit: null

rounds: 25
eval_every: 5
train:
  lr: 0.03
  batch_size: 32
