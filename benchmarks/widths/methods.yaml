# The methods of accuracy.py.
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
