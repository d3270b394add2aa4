# Ditto's attacks by 20% of FEMNIST's writers:
#   sarto compare --config benchmarks/attacks_femnist.yaml [data.path=FOLDER]
out: benchmarks/results/attacks-femnist
seed: [0, 1, 2]
data: femnist
model: mlp
partition.clients: 25
rounds: 25
train.lr: 0.05
train.batch_size: 16
eval_every: 0
attack: [none, label_poison, random_update, replacement]
against: Local

methods:
  Local: {algorithm: local}
  Ditto: {algorithm: ditto}
