name: feddistill
about: Only each class's mean prediction travels, so clients may differ in architecture
server_holds: each client's mean prediction for each of its classes, and no weights
sends:
  own: [label_counts, scores]
reveals:
  labels: {how: a client's table shows which classes have no rows}
  scores: {how: a client's mean prediction for a class is its score on that class}
strategy:
  _target_: strategies.feddistill.FedDistill
solver:
  _target_: client_app.solvers.feddistill.FedDistill
own_models: true

gamma: 0.3
accepts:
  gamma: {min: 0}
refuses:
  aggregator: it sends no model to combine
  privacy: its mean predictions are taken from training rows without noise
  model.local_batchnorm: all of its layers are local already
