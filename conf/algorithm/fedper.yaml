name: fedper
about: A shared body, and a head for each client; both train together
server_holds: each client's update of the shared body; never a head
summed: true
averages: true
sends:
  body: model_update
private: true
strategy:
  _target_: strategies.fedper.FedPer
solver:
  _target_: client_app.solvers.fedper.FedPer
