name: finetune
about: FedAvg, and then each client tunes the shared model on its own rows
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
  _target_: client_app.solvers.fedavg.FedAvg

last_pass: 3
