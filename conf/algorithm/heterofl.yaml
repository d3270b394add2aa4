name: heterofl
about: Each client trains the widest slice of one model that it can run
server_holds: each client's update of its slice of the model
summed: partly
averages: true
sends:
  weights: model_update
  statistics *: model_update
strategy:
  _target_: strategies.heterofl.HeteroFl
solver:
  _target_: client_app.solvers.heterofl.HeteroFl
predicts_with:
  _target_: sarto.inference.methods.widths.SlicePredictor
report_sections: [sarto_core.methods.widths.report.scores_by_width]

widths: [0.2, 0.4, 0.6, 0.8, 1.0]
tiers: auto
scale: true
accepts:
  widths: {min: 0.001, max: 1}
  tiers: {type: float, min: 0, words: [auto], list: true}
refuses:
  privacy: it rescales the weights inside a step, and Opacus cannot clip such rows
  model.width: algorithm.widths gives the widths
  model.freeze: a frozen body has one width
  model.local_batchnorm: it keeps BatchNorm statistics for each width instead
  onboarding: it assigns its tiers, and measures its statistics, once for all clients
