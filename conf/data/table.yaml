# @package _global_
defaults:
  - override /model: linear
  - override /partition: natural

data:
  name: table
  about: Your own CSV, TSV, Parquet or xlsx files; one for each client, or one with a client column
  path: null
  limit: null
  target: null
  event: null
  horizon: null
  exposure: null
  family: null
  client_column: null
  key: null
  task: auto
  positive: null
  ignore: null
  numbers: null
  categories: null
  text: null
  embed: null
  known: null
  mapping: null
  columns: null
  missing: null
  decimal: auto
  dates: auto
  encoding: null
  sheet: null
  schema: null
  reader: 2

# Steps, not epochs: 20 rows get enough of them, and a million take no longer.
rounds: 20
eval_every: 2
train:
  lr: 0.1
  batch_size: 256
  steps: 10
  # Many alike columns make the loss steep, and plain SGD would diverge.
  max_grad_norm: 1.0
