name: dp_sgd
about: Differential privacy for each training row, by Opacus
epsilon: 3.0
delta: 1.0e-5
clip: 1.0
