# Ditto on a frozen pretrained ResNet-18, against the cnn from scratch:
#   sarto compare --config benchmarks/pretrained.yaml --jobs 1 [data.path=FOLDER]
out: benchmarks/results/pretrained
algorithm: ditto
choose_by: loss
data: cifar10
data.limit: 5000
partition.clients: 10
rounds: 25

scenarios:
  Frozen ResNet-18: {model: timm, model.name: resnet18.a1_in1k, model.freeze: true}
  From scratch: {model: cnn}
