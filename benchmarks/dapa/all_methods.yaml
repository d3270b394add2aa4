# Every method on CIFAR-10, each with the same last pass, scaled to two cores:
#   sarto compare --config benchmarks/dapa/all_methods.yaml [data.path=FOLDER]
# For all rows, add: data.limit=null rounds=100 seed=0,1,2
out: benchmarks/results/dapa
seed: 0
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
  DAPA without a last pass: {algorithm: dapa, algorithm.last_pass: 0}
  finetune: {algorithm: fedavg}  # FedAvg with the last pass; it shares the next row's rounds
  FedAvg without a last pass: {algorithm: fedavg, algorithm.last_pass: 0}
  Local: {algorithm: local}
  FedProx: {algorithm: fedprox}
  SCAFFOLD: {algorithm: scaffold}
  FedPer: {algorithm: fedper}
  FedRep: {algorithm: fedrep}
  APFL: {algorithm: apfl}
  CFL: {algorithm: cfl}
  IFCA: {algorithm: ifca}
  FedDistill: {algorithm: feddistill}
