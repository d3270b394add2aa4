name: pfedhn
about: A hypernetwork on the server generates each client's model
server_holds: each client's model, and its class shares
sends:
  model: model_update
strategy:
  _target_: strategies.pfedhn.PFedHn
solver:
  _target_: client_app.solvers.given.TrainGiven

rank: 16
rate: 0.5
accepts:
  rank: {min: 1, max: 1024}
  rate: {min: 0, max: 1}
refuses:
  aggregator: each client's change is pulled back by its own embedding, and no models are averaged
  model.local_batchnorm: the server already keeps BatchNorm statistics for each client
  privacy: it uses each client's class shares and BatchNorm statistics, which have no noise
