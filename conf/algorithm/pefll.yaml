name: pefll
about: A hypernetwork generates each client's model from an encoding of its rows
server_holds: each client's model, and the mean encoding of its rows
sends:
  model: model_update
  encoder: model_update
  embedding: [label_counts, feature_statistics]
reveals:
  labels: {how: a client's embedding is a mean over its labels}
strategy:
  _target_: strategies.pefll.PeFll
solver:
  _target_: client_app.solvers.pefll.PeFll

rank: 16
rate: 0.5
accepts:
  rank: {min: 1, max: 1024}
  rate: {min: 0, max: 1}
refuses:
  aggregator: each client's change is pulled back by its own embedding, and no models are averaged
  model.local_batchnorm: the server already keeps BatchNorm statistics for each client
  privacy: a client's embedding comes from its rows without noise
