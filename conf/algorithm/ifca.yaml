name: ifca
about: k shared models; each client trains the one that fits its rows best
server_holds: each client's update of the model that it chose
averages: true
sends:
  model *: model_update
strategy:
  _target_: strategies.ifca.Ifca
solver:
  _target_: client_app.solvers.ifca.Ifca
report_sections: [sarto_core.methods.clusters.cluster_section]

k: 2
accepts:
  k: {min: 1, max: 100}
refuses:
  privacy: a client's choice of model is made on its training rows, without noise
