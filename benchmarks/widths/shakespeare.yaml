# For accuracy.py. For the paper's scale, add:
#   partition.clients=null clients_per_round=10 rounds=500 data.window=80 data.stride=1
seed: [0, 1, 2]
data: shakespeare
data.window: 12
data.stride: 15
partition.clients: 20
rounds: 15
train.lr: [0.01, 0.03]
eval_every: 0
baseline: false
against: FjORD

methods:
  FjORD: {algorithm: fjord}
  HeteroFL: {algorithm: heterofl}
