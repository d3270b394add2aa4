# @package _global_
defaults:
  - override /model: mlp
  - override /partition: natural

data:
  name: leaf
  about: JSON files in the format of the LEAF benchmark; each user is a client
  path: null
  limit: null
  task: auto
  classes: null
  inputs: auto
  shape: null
  length: null
  vocabulary: null
  min_rows: 1

eval_every: 5
train:
  batch_size: 10
