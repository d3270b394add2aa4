# The default method with each compression, scaled to two cores:
#   sarto compare --config benchmarks/compression.yaml [data.path=FOLDER]
# For all rows, add: data.limit=null partition.clients=100
out: benchmarks/results/compression
seed: [0, 1, 2]
eval_every: 0
baseline: false
partition.clients: 10
against: Uncompressed

scenarios:
  Fashion-MNIST: {data: fashion_mnist, data.limit: 12000, partition.alpha: 0.5}
  FEMNIST: {data: femnist}

methods:
  Uncompressed: {compression: none}
  Quantize: {compression: quantize}
  Top-k: {compression: topk}
