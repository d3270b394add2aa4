# The default beside Ditto, on other data and with few clients a round, scaled to two cores:
#   sarto compare --config benchmarks/default_elsewhere.yaml [data.path=FOLDER]
out: benchmarks/results/default-elsewhere
seed: [0, 1, 2]
eval_every: 0
baseline: false
against: Default

scenarios:
  Fashion-MNIST: {data: fashion_mnist, data.limit: 6000}
  Shakespeare: {data: shakespeare, data.limit: 6000, partition.clients: 10, rounds: 10, model.hidden: 64}
  CIFAR-10 with 4 of 20 clients a round:
    {data: cifar10, data.limit: 6000, partition.clients: 20, partition.alpha: 0.5, clients_per_round: 4, rounds: 40}

methods:
  Default: {algorithm: auto}
  Fine-tuning: {algorithm: finetune}
  Ditto: {algorithm: ditto, algorithm.lam: 1}
