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
  DAPA with the body by affinity: {algorithm: dapa, algorithm.body: affinity}
  DAPA without affinity: {algorithm: dapa, algorithm.affinity: false}
  DAPA with three sketches: {algorithm: dapa, algorithm.sketches: 3}
  FedPer: {algorithm: fedper}
  Local: {algorithm: local}
