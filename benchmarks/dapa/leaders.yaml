# Three seeds for DAPA and the best rivals of all_methods.yaml, whose cells are reused:
#   sarto compare --config benchmarks/dapa/leaders.yaml [data.path=FOLDER]
out: benchmarks/results/dapa
seed: [0, 1, 2]
partition.alpha: [0.1, 0.5]
data: cifar10
data.limit: 6000
partition.clients: 20
rounds: 20
eval_every: 0
baseline: false
algorithm.last_pass: 3

methods:
  DAPA: {algorithm: dapa}
  finetune: {algorithm: fedavg}
  FedRep: {algorithm: fedrep}
