name: dapa
about: A model for each client, mixed from those of clients whose private sketches are alike
server_holds: each client's latest model, and a noisy sketch of its classes and features
averages: true
sends:
  model: model_update
  sketch: [label_counts, feature_statistics]
private: true
reveals:
  labels: {how: a sketch counts the rows of each class, optional: [sketch]}
strategy:
  _target_: strategies.dapa.Dapa
solver:
  _target_: client_app.solvers.dapa.Dapa
report_sections: [sarto_core.methods.clusters.cluster_section]

epsilon: auto
tau: 0.3
body: affinity
warmup: auto
sketches: 1
dimensions: 16
features: true
affinity: true
clusters: true
last_pass: 3
accepts:
  epsilon: {type: float, min: 0.2, words: [auto, none], optional: true}
  tau: {min: 0}
  body: {words: [affinity, adaptive, shared]}
  sketches: {min: 1, max: 100}
  warmup: {type: int, min: 0, words: [auto]}
  dimensions: {min: 1, max: 512}
only_when:
  dimensions: {features: true}
refuses:
  aggregator: it weighs the models by affinity, differently for each client
  model.local_batchnorm: all sketches must come from the same extractor
