name: cfl
about: FedAvg that splits into clusters where clients' updates pull apart
server_holds: each client's update of its cluster's model
averages: true
sends:
  model: model_update
strategy:
  _target_: strategies.cfl.Cfl
solver:
  _target_: client_app.solvers.given.TrainGiven
report_sections: [sarto_core.methods.clusters.cluster_section]

settled: 0.7
apart: 0.5
accepts:
  settled: {min: 0, max: 1}
  apart: {min: 0, max: 1}
refuses:
  privacy: the noise on each update hides which way it points
  onboarding: a split needs an update from all of a cluster
