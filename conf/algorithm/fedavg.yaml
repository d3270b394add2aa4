name: fedavg
about: One shared model, the mean of the clients' local training
server_holds: each client's update of the shared model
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
