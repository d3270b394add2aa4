name: fedprox
about: FedAvg with local steps held near the shared model; slow clients send partial work
server_holds: each client's update of the shared model
summed: true
averages: true
sends:
  shared: model_update
private: true
shares_noise: true
strategy:
  _target_: strategies.fedprox.FedProx
solver:
  _target_: client_app.solvers.fedprox.FedProx

mu: 0.01
stragglers: 0.0
seconds: null
accepts:
  mu: {min: 0}
  stragglers: {min: 0, max: 1}
  seconds: {type: float, min: 0.001}
