# @package _global_
preset:
  name: pfllib
  about: PFLlib's protocol; a 75/25 split with no validation rows, batch 10, a constant rate of 0.005

split:
  val: 0.0
  test: 0.25

train:
  optimizer: sgd
  lr: 0.005
  batch_size: 10
  epochs: 1
  schedule: constant
