name: fedrod
about: A shared model that is trained free of each client's class shares, with a personal head on top
server_holds: each client's update of the shared model; never a personal head
summed: true
averages: true
sends:
  shared: model_update
strategy:
  _target_: strategies.fedrod.FedRod
solver:
  _target_: client_app.solvers.fedrod.FedRod

refuses:
  privacy: a client's class shares reach every row's gradient, so clipping does not bound one row's part
