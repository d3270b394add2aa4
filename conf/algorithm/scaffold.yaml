name: scaffold
about: One shared model, with control variates against each client's drift
server_holds: each client's update of the shared model, and of its control variate
summed: true
averages: true
sends:
  shared: model_update
  change: model_update
private: true
strategy:
  _target_: strategies.scaffold.Scaffold
solver:
  _target_: client_app.solvers.scaffold.Scaffold
refuses:
  compression: its control variates, which are half of its bytes, must stay exact
  server.buffer: its control variate is the mean of those that the clients have now
  train.optimizer: its control variates are gradients only under plain SGD
  train.momentum: its control variates are gradients only under plain SGD
  model.local_batchnorm: each parameter that trains needs the federation's control variate
