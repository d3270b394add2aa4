# The shared model on evenly split rows, with 20% of the clients hostile:
#   sarto compare --config benchmarks/aggregators.yaml [data.path=FOLDER]
out: benchmarks/results/aggregators
seed: [0, 1, 2]
algorithm: fedavg
data: fashion_mnist
data.limit: 6000
model: mlp
partition: iid
partition.clients: 20
rounds: 12
eval_every: 0
baseline: false
attack: [none, sign_flip, replacement, nan, ipm, alie]

methods:
  Mean: {aggregator: mean}
  Median: {aggregator: median}
  Multi-Krum: {aggregator: multi_krum}
  Median nnm: {aggregator: median, aggregator.nnm: true}
  Multi-Krum nnm: {aggregator: multi_krum, aggregator.nnm: true}
