# @package _global_
defaults:
  - override /model: text
  - override /partition: natural

data:
  name: sent140
  about: The sentiment of tweets, from LEAF's JSON files in data.path; each user is a client
  path: null
  limit: null
  task: auto
  classes: [negative, positive]
  inputs: auto
  shape: null
  length: null
  vocabulary: null
  min_rows: 10

eval_every: 5
train:
  lr: 1.0
  batch_size: 10
