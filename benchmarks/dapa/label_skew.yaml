# DAPA, its parts and its rivals, with and without the last pass, scaled to two cores:
#   sarto compare --config benchmarks/dapa/label_skew.yaml
# For all rows, add: data.limit=null rounds=100
out: benchmarks/results/dapa
seed: [0, 1, 2]
data: cifar10
data.limit: 12000
partition.clients: 20
partition.alpha: 0.3
rounds: 15
eval_every: 0
baseline: false
algorithm.last_pass: [3, 0]
show: algorithm.last_pass
against: DAPA algorithm.last_pass=3

methods:
  DAPA: {algorithm: dapa}
  FedAvg: {algorithm: fedavg}
  Adaptive: {algorithm: dapa, algorithm.body: adaptive}
  Adaptive with three sketches: {algorithm: dapa, algorithm.body: adaptive, algorithm.sketches: 3}
  Adaptive without affinity: {algorithm: dapa, algorithm.body: adaptive, algorithm.affinity: false}
  FedPer: {algorithm: fedper}
  Local: {algorithm: local}
