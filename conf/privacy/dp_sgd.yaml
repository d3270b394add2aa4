name: dp_sgd
about: Differential privacy for each training row
epsilon: 3.0
delta: 1.0e-5
clip: 1.0
lr: auto
batch_size: auto
shared_by: null
