# @package _global_
defaults:
  - override /model: mlp
  - override /partition: natural

data:
  name: custom
  about: Your own torch datasets or arrays, from the function that data.factory names
  factory: null
  path: null
  limit: null
  task: auto
  classes: null
  inputs: auto
  shape: null
  length: null
  vocabulary: null
