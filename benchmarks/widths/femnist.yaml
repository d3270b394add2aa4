# For accuracy.py. For the paper's scale, add: partition.clients=null clients_per_round=10 rounds=500
data: femnist
partition.clients: 30
rounds: 40
train.batch_size: 16
train.lr: 0.1
eval_every: 0
baseline: false

methods:
  FjORD: {algorithm: fjord}
  FjORD without distillation: {algorithm: fjord, algorithm.distill: false}
  HeteroFL: {algorithm: heterofl}
  HeteroFL clipped: {algorithm: heterofl, train.max_grad_norm: 1}
  HeteroFL without scaling: {algorithm: heterofl, algorithm.scale: false}
  FedAvg cut afterwards: {algorithm: wide_only.yaml, algorithm.tiers: [[0, 0, 0, 0, 1]]}
  Only the widest tier trains: {algorithm: wide_only.yaml}
  All at width 0.2: {algorithm: fedavg, model.width: 0.2}
