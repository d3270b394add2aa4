# Every method for networks, each with the same server momentum and last pass, scaled to two cores:
#   sarto compare --config benchmarks/leaderboard.yaml
# For all rows, add: data.limit=null partition.clients=20 rounds=100
out: benchmarks/results/leaderboard
seed: [0, 1, 2]
eval_every: 0
baseline: false
partition.clients: 10
rounds: 20
server.optimizer: momentum
algorithm.last_pass: 3
against: Fine-tuning

scenarios:
  CIFAR-10: {data: cifar10, data.limit: 3000, partition.alpha: 0.5}
  CIFAR-100: {data: cifar100, data.limit: 3000, partition.alpha: 0.1}
  FEMNIST: {data: femnist}

methods:
  Local: {algorithm: local}
  Fine-tuning without momentum: {algorithm: finetune, server.optimizer: none}
  Pooled: {algorithm: pooled, algorithm.last_pass: 0}
  Fine-tuning: {algorithm: fedavg}  # the default; it shares the next row's rounds
  FedAvg: {algorithm: fedavg, algorithm.last_pass: 0}
  Ditto: {algorithm: ditto}
  DAPA: {algorithm: dapa}
  FjORD: {algorithm: fjord}
  HeteroFL: {algorithm: heterofl, train.max_grad_norm: 1}
  pFedDSH: {algorithm: pfeddsh}
  FedProx: {algorithm: fedprox}
  SCAFFOLD: {algorithm: scaffold}
  FedPer: {algorithm: fedper}
  FedRep: {algorithm: fedrep}
  APFL: {algorithm: apfl}
  FedRoD: {algorithm: fedrod}
  FedDBE: {algorithm: feddbe}
  FedALA: {algorithm: fedala}
  kNN-Per: {algorithm: knnper, algorithm.last_pass: 0}
  CFL: {algorithm: cfl}
  IFCA: {algorithm: ifca}
  pFedHN: {algorithm: pfedhn}
  PeFLL: {algorithm: pefll}
  FedSelect: {algorithm: fedselect}
  FedWeIT: {algorithm: fedweit}
  FedDistill: {algorithm: feddistill}
