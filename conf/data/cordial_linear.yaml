# @package _global_
defaults:
  - override /model: linear
  - override /partition: natural

data:
  name: cordial_linear
  about: Correlated inputs, where each client's target depends on all of them
  path: null
  limit: 20000
  inputs: 8
  outputs: 2
  noise: 0.1
  distribution: gaussian
  central: false
  algorithm_defaults:
    variant: linear

partition:
  clients: 4

rounds: 200
eval_every: 20
train:
  lr: 0.05
  batch_size: 32
  steps: 100
