# A data set's file comes late, so that it can set defaults that work for it, and a preset last.
defaults:
  - _self_
  - engine: local
  - algorithm: ditto  # what algorithm=auto gives a network on a table, or under a defence
  - aggregator: mean
  - attack: none
  - privacy: none
  - compression: none
  - partition: dirichlet
  - model: mlp
  - data: digits
  - preset: none

seed: 0
rounds: 30
out: null
init: null
quorum: 0.5
deadline: null
metric: auto
clients_per_round: null
eval_every: 1
baseline: true
choose_by: auto
device: auto
threads: auto
precision: fp32
secure: auto

onboarding:
  batches: null

split:
  val: 0.15
  test: 0.25
  folds: auto
  by: random
  group: null
  follows: content

train:
  optimizer: sgd
  lr: 0.05
  momentum: 0.0
  weight_decay: 0.0
  max_grad_norm: null
  batch_size: 32
  epochs: 1
  steps: null
  schedule: cooldown
  class_weight: auto
  augment: none
  loss: null

server:
  optimizer: auto
  lr: auto
  buffer: null
