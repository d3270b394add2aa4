# The default for images, beside training alone and plain fine-tuning, scaled to two cores:
#   sarto compare --config benchmarks/default.yaml
# For all rows, add: data.limit=null rounds=100
out: benchmarks/results/default
seed: [0, 1, 2]
eval_every: 0
baseline: false
partition.clients: 20
rounds: 20

scenarios:
  CIFAR-10: {data: cifar10, data.limit: 6000, partition.alpha: 0.5}
  CIFAR-100: {data: cifar100, data.limit: 6000, partition.alpha: 0.1}
  FEMNIST: {data: femnist}

methods:
  Local: {algorithm: local}
  Fine-tuning: {algorithm: finetune}
  Default: {algorithm: auto}
