name: fedala
about: Each client trains from a learned blend, weight by weight, of the shared head and its own
server_holds: each client's trained model, whose head is partly its own
summed: true
averages: true
sends:
  shared: model_update
strategy:
  _target_: strategies.fedavg.FedAvg
solver:
  _target_: client_app.solvers.fedala.FedAla

blend_lr: 1.0
accepts:
  blend_lr: {min: 0}
refuses:
  privacy: the blend that it trains from is learnt without noise
