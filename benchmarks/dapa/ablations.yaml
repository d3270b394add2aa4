# DAPA without each of its parts, and at other budgets:
#   sarto compare --config benchmarks/dapa/ablations.yaml [data.path=FOLDER]
out: benchmarks/results/dapa
seed: 0
partition.alpha: 0.5
algorithm: dapa
data: cifar10
data.limit: 6000
partition.clients: 20
rounds: 20
eval_every: 0
baseline: false
algorithm.last_pass: 3

methods:
  epsilon=4: {}
  epsilon=1: {algorithm.epsilon: 1}
  epsilon=8: {algorithm.epsilon: 8}
  No noise: {algorithm.epsilon: none}
  Labels only: {algorithm.features: false}
  No clusters: {algorithm.clusters: false}
