# The default for images, beside training alone, plain fine-tuning and pooling, scaled to two cores:
#   sarto compare --config benchmarks/default.yaml
# For all rows, add: data.limit=null rounds=100
out: benchmarks/results/default
seed: [0, 1, 2]
eval_every: 0
baseline: false
data.limit: 6000
partition.clients: 20
rounds: 20
against: Default

scenarios:
  CIFAR-10: {data: cifar10, partition.alpha: 0.5}
  CIFAR-100: {data: cifar100, partition.alpha: 0.1}

methods:
  Default: {algorithm: auto}
  Local: {algorithm: local}
  Fine-tuning: {algorithm: finetune}
  Pooled: {algorithm: pooled}
