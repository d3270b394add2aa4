name: apfl
about: Each client predicts with a learned mix of its own model and the shared one
server_holds: each client's update of the shared model; never a personal model
summed: true
averages: true
sends:
  shared: model_update
private: true
shares_noise: true
strategy:
  _target_: strategies.fedavg.FedAvg
solver:
  _target_: client_app.solvers.apfl.Apfl

alpha: 0.5
alpha_lr: 0.05
accepts:
  alpha: {min: 0, max: 1}
  alpha_lr: {min: 0}
