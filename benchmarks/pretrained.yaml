# A frozen pretrained ResNet-18 with a personal head, beside the same backbone trained alone:
#   sarto compare --config benchmarks/pretrained.yaml [data.path=FOLDER]
# For all rows, add: data.limit=null
out: benchmarks/results/pretrained
seed: [0, 1, 2]
eval_every: 0
data: cifar100
data.limit: 6000
partition.clients: 20
partition.alpha: 0.1
model: timm
model.name: resnet18.a1_in1k
model.freeze: true
rounds: 20
train.lr: [0.02, 0.05, 0.2]
