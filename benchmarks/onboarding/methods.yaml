# For gains.py: every method, on two batches.
out: benchmarks/results/onboarding
seed: [0, 1, 2]
data: cifar10
data.limit: 6000
model: cnn_bn
partition.alpha: 0.5
rounds: 15
eval_every: 0
onboarding.batches: [[8, 4]]

methods:
  pFedDSH with replay only: {algorithm: pfeddsh, algorithm.union: false}
  pFedDSH replaying noise: {algorithm: pfeddsh, algorithm.replay: noise}
  pFedDSH with the union and no replay: {algorithm: pfeddsh, algorithm.replay: false, algorithm.union: true}
  pFedHN: {algorithm: pfedhn}
  PeFLL: {algorithm: pefll}
  FedSelect: {algorithm: fedselect}
  FedWeIT: {algorithm: fedweit}
  FedAvg: {algorithm: fedavg}
  Ditto: {algorithm: ditto, algorithm.lam: 1}
  FedPer: {algorithm: fedper}
  FedRep: {algorithm: fedrep}
