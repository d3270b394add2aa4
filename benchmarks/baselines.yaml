# Local, FedAvg and Ditto on Fashion-MNIST and FEMNIST, scaled to two cores:
#   sarto compare --config benchmarks/baselines.yaml [data.path=FOLDER]
# For all rows and writers, add: data.limit=null rounds=200 clients_per_round=20, and for FEMNIST
# remove partition.clients below.
out: benchmarks/results/baselines
seed: [0, 1, 2]
eval_every: 5

scenarios:
  Fashion-MNIST:
    data: fashion_mnist
    data.limit: 4000
    partition.clients: 20
    partition.alpha: 0.1
    train.batch_size: 16
    rounds: 15
  FEMNIST:
    data: femnist
    partition.clients: 20
    rounds: 25

methods:
  Local: {algorithm: local}
  FedAvg: {algorithm: fedavg}
  Ditto: {algorithm: ditto}
