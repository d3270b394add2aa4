# @package _global_
defaults:
  - override /model: cnn
  - override /partition: natural

data:
  name: images
  about: Your own images; a folder for each client and class, or a manifest of path, label and group
  path: null
  limit: null
  task: auto
  classes: null
  size: [32]
  colour: true
  fit: crop
  bits: 16
  layout: auto
  path_column: null
  target: null
  client_column: null
  encoding: null
  sheet: null

eval_every: 5
train:
  lr: 0.02
  batch_size: 16
