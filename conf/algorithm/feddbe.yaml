name: feddbe
about: A shared model, with a personal offset on its features
server_holds: each client's update of the shared model, and once the mean of its features; never its offset
summed: true
averages: true
sends:
  shared: model_update
  features: feature_statistics
strategy:
  _target_: strategies.feddbe.FedDbe
solver:
  _target_: client_app.solvers.feddbe.FedDbe

kappa: 50.0
momentum: 0.1
accepts:
  kappa: {min: 0}
  momentum: {min: 0.001, max: 1}
refuses:
  privacy: its penalty is on a batch's mean, and its mean features have no noise
