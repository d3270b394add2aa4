# For gains.py: more batches, and more classes.
out: benchmarks/results/onboarding-schedules
seed: 0
model: cnn_bn
partition.alpha: 0.5
eval_every: 0

scenarios:
  5 batches: {data: cifar10, data.limit: 6000, rounds: 15, onboarding.batches: [[4, 2, 2, 2, 2]]}
  11 batches: {data: cifar10, data.limit: 6000, rounds: 15, onboarding.batches: [[2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1]]}
  CIFAR-100: {data: cifar100, data.limit: 6000, rounds: 15, onboarding.batches: [[8, 4]]}
  Tiny-ImageNet: {data: tiny_imagenet, data.limit: 2400, rounds: 8, onboarding.batches: [[4, 2]]}
methods:
  pFedDSH with replay only: {algorithm: pfeddsh, algorithm.union: false}
  pFedDSH replaying noise: {algorithm: pfeddsh, algorithm.replay: noise}
  pFedHN: {algorithm: pfedhn}
