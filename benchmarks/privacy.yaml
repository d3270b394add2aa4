# Accuracy against ε:
#   sarto compare --config benchmarks/privacy.yaml [data.path=FOLDER]
out: benchmarks/results/privacy
seed: [0, 1, 2]
choose_by: loss
data: fashion_mnist
data.limit: 12000
model: mlp
partition.clients: 10
partition.alpha: 0.5
rounds: 10
train.batch_size: 64
train.lr: 0.1
eval_every: 0
privacy: [none, dp_sgd]
privacy.epsilon: [8, 3, 1]

methods:
  FedAvg: {algorithm: fedavg}
  Ditto: {algorithm: ditto}
