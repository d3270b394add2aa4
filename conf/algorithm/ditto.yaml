name: ditto
about: A personal model for each client, pulled toward FedAvg's shared one
server_holds: each client's update of the shared model; never a personal model
summed: true
averages: true
sends:
  shared: model_update
private: true
shares_noise: true
strategy:
  _target_: strategies.ditto.Ditto
solver:
  _target_: client_app.solvers.ditto.Ditto

lam: auto
lam_grid: [0.0, 0.1, 1.0]
accepts:
  lam: {type: float, min: 0, words: [auto]}
  lam_grid: {min: 0}
only_when:
  lam_grid: {lam: auto}
