name: fedselect
about: Each client makes the weights that it moves most its own
server_holds: each client's update of the entries that it shares, and which those are
summed: true
averages: true
sends:
  common: model_update
  sharing: model_update
strategy:
  _target_: strategies.fedselect.FedSelect
solver:
  _target_: client_app.solvers.fedselect.FedSelect

every: 3
share: 0.25
most: 0.8
accepts:
  every: {min: 1}
  share: {min: 0, max: 1}
  most: {min: 0, max: 1}
refuses:
  compression: an entry that a client keeps must come back exactly unchanged
  aggregator: each entry has its own set of clients
  model.local_batchnorm: each client chooses for itself which entries stay at home
  privacy: it has not been shown sound where a client's own entries shape the shared ones
