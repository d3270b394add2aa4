# Ditto's three attacks at 0, 20 and 50% of the clients, scaled to two cores:
#   sarto compare --config benchmarks/attacks.yaml [data.path=FOLDER]
# For all rows, add: data.limit=null rounds=100 model=cnn
out: benchmarks/results/attacks
seed: [0, 1, 2]
data: fashion_mnist
data.limit: 6000
model: mlp
partition.clients: 10
partition.alpha: 0.5
rounds: 12
eval_every: 0

scenarios:
  Clean: {attack: none}
  Attacked:
    attack: [label_poison, random_update, replacement]
    attack.fraction: [0.2, 0.5]

methods:
  FedAvg: {algorithm: fedavg}
  FedAvg median: {algorithm: fedavg, aggregator: median}
  FedAvg Krum: {algorithm: fedavg, aggregator: krum, aggregator.f: max}
  Local: {algorithm: local}
  Ditto: {algorithm: ditto}
  Ditto lam=1: {algorithm: ditto, algorithm.lam: 1}
  Ditto median: {algorithm: ditto, aggregator: median}
