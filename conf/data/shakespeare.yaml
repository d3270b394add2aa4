# @package _global_
defaults:
  - override /model: lstm
  - override /partition: natural

data:
  name: shakespeare
  about: The next character of a play; each speaking role is a client
  path: null
  limit: null
  window: 80
  stride: 10

rounds: 30
eval_every: 5
split:
  by: order
train:
  optimizer: adam
  lr: 0.005
  batch_size: 32
