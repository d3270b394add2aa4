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
  client_column: null
  task: auto
  positive: null
  ignore: null
  numbers: null
  categories: null
  columns: null
  missing: null
  decimal: auto
  dates: auto
  encoding: null
  sheet: null
  schema: null

rounds: 30
train:
  lr: 0.05
  batch_size: 128
  steps: 10
