# Local, FedAvg and Ditto on Fashion-MNIST and FEMNIST, scaled to two cores:
#   sarto compare --config benchmarks/baselines.yaml [data.path=FOLDER]
# For all rows and more clients, add: data.limit=null partition.clients=100 rounds=200
out: benchmarks/results/baselines
seed: [0, 1, 2]
choose_by: loss
eval_every: 5
threads: 1

scenarios:
  Fashion-MNIST:
    data: fashion_mnist
    data.limit: 3000
    partition.clients: 10
    partition.alpha: 0.1
    train.batch_size: 16
    rounds: 12
  FEMNIST:
    data: femnist
    partition.clients: 15
    rounds: 20

methods:
  Local: {algorithm: local}
  FedAvg: {algorithm: fedavg}
  Ditto: {algorithm: ditto}
