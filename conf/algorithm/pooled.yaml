name: pooled
about: A yardstick for simulations, one model trained on all rows with each client's class shares added
server_holds: a model of the pooled rows
sends:
  shared: model_update
  classes: label_counts
strategy:
  _target_: strategies.pooled.Pooled
solver:
  _target_: client_app.solvers.pooled.Pooled
refuses:
  aggregator: one model trains on all rows, and there are none to combine
  attack: one model trains on all rows, and no client sends an update
  privacy: it pools the clients' rows
  clients_per_round: every round is a pass over all rows
  onboarding: it pools the rows of all clients from the start
  model.local_batchnorm: its batches mix the clients' rows
