about: Class prototypes travel in place of weights
server_holds: each client's mean features for each of its classes
sends:
  prototypes: [feature_statistics, label_counts]
reveals:
  labels: {how: a client says which classes it has}
strategy:
  _target_: fedproto.Server
solver:
  _target_: fedproto.Client

lam: 1.0
accepts:
  lam: {min: 0}
refuses:
  aggregator: it sends no model to combine
