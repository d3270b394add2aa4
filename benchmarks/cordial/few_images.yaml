# The case in which the paper's method loses to training alone:
#   sarto compare --config benchmarks/cordial/few_images.yaml [data.path=FOLDER]
out: benchmarks/results/cordial-few-images
seed: [0, 1, 2]
data: common_cause
data.agreement: 0.6
data.pool: 25
eval_every: 0
algorithm: cordial
against: Cordial

methods:
  Cordial: {}
  As in the paper: {algorithm.noise: 0, algorithm.pace: 0.5, algorithm.drop: 0}
