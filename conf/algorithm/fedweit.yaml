name: fedweit
about: A shared base, a sparse part of each client's own, and attention to others' parts
server_holds: each client's update of the base, and its sparse part, which some other clients get too
averages: true
sends:
  base: model_update
  sparse: model_update
strategy:
  _target_: strategies.fedweit.FedWeIt
solver:
  _target_: client_app.solvers.fedweit.FedWeIt

density: 0.1
sources: 3
accepts:
  density: {min: 0.001, max: 1}
  sources: {min: 0, max: 100}
refuses:
  aggregator: sparse parts reach other clients without being averaged
  privacy: the sparse part that a client sends is trained outside the private pass
