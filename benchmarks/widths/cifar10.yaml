# For accuracy.py. For the paper's scale, add:
#   model=resnet18 data.limit=null partition.clients=100 clients_per_round=10 rounds=500
seed: [0, 1, 2]
data: cifar10
data.limit: 3000
model: cnn_bn
partition: iid
partition.clients: 10
rounds: 50
train.lr: [0.05, 0.15]
eval_every: 10
baseline: false
against: FjORD

methods:
  FjORD: {algorithm: fjord}
  FjORD drawing narrow widths more: {algorithm: fjord, algorithm.draws: [[8, 4, 2, 1, 1]]}
  HeteroFL: {algorithm: heterofl}
