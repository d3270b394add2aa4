name: local
about: Every client trains by itself and nothing is shared
server_holds: no model
summed: true
sends: {}
private: true
own_models: true
strategy:
  _target_: strategies.local.Local
solver:
  _target_: client_app.solvers.local.Local
refuses:
  aggregator: it sends no model to combine
  model.local_batchnorm: all of its layers are local already
