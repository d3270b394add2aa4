name: cordial
about: Clients see the same rows from different sides, and exchange only small embeddings
server_holds: each client's embeddings of the rows and the hashes of their keys, and no weights
sends:
  keys: row_keys
  embeddings: [row_outputs, label_counts]
  rows: [row_keys, row_outputs, label_counts]
  uses_peers: model_choice
  calibration: model_update
reveals:
  labels: {how: a row's embedding is close to its label or is its residual}
strategy:
  _target_: strategies.cordial.Cordial
solver:
  _target_: client_app.solvers.cordial.Cordial
predicts_with:
  _target_: sarto.inference.methods.cordial.PeerPredictor
report_sections: [sarto_core.methods.cordial.report.peer_contributions]
own_models: true
aligned: true

variant: deep
labels_at: null
pace: 0.5
drop: 0.3
noise: 0.0
accepts:
  variant: {words: [deep, linear]}
  labels_at: {type: str, about_columns: true}
  pace: {min: 0}
  drop: {min: 0, max: 1}
  noise: {min: 0, max: 100}
only_when:
  labels_at: {variant: deep}
  pace: {variant: deep}
  drop: {variant: deep}
  noise: {variant: deep}
refuses:
  aggregator: it sends no model to combine
  attack: it sends no model to corrupt
  privacy: its embeddings are taken from the rows without noise
  onboarding: each model has a layer for each of the first clients
  clients_per_round: every client needs the others' embeddings in every round
  model.local_batchnorm: all of its layers are local already
