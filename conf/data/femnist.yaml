# @package _global_
defaults:
  - override /model: cnn
  - override /partition: natural

data:
  name: femnist
  about: Handwritten characters in 62 classes; each writer is a client
  path: null
  limit: null

rounds: 40
eval_every: 5
train:
  lr: 0.05
  batch_size: 10
