# DAPA with 100 and 200 classes:
#   sarto compare --config benchmarks/dapa/more_classes.yaml [data.path=FOLDER]
out: benchmarks/results/dapa-more-classes
seed: 0
partition.alpha: 0.1
eval_every: 0
baseline: false
algorithm.last_pass: 3

scenarios:
  CIFAR-100: {data: cifar100, data.limit: 6000, partition.clients: 20, rounds: 20}
  Tiny-ImageNet: {data: tiny_imagenet, data.limit: 2400, partition.clients: 8, rounds: 12}
methods:
  DAPA: {algorithm: dapa}
  finetune: {algorithm: fedavg}
  FedAvg without a last pass: {algorithm: fedavg, algorithm.last_pass: 0}
  FedRep: {algorithm: fedrep}
  Local: {algorithm: local}
