# @package _global_
defaults:
  - override /model: cnn
  - override /partition: natural

data:
  name: femnist
  about: Handwritten characters in 62 classes; each writer is a client
  path: null
  limit: null
  # A writer has some 90 training rows, and a weakly held model overfits them.
  algorithm_defaults:
    lam_grid: [0.0, 1.0, 10.0]

rounds: 40
eval_every: 5
train:
  lr: 0.05
  batch_size: 10
