name: fjord
about: One nested model for small and large devices, by ordered dropout
server_holds: each client's update of its slice of the model
summed: partly
averages: true
sends:
  weights: model_update
  statistics *: model_update
strategy:
  _target_: strategies.fjord.Fjord
solver:
  _target_: client_app.solvers.fjord.Fjord
predicts_with:
  _target_: sarto.inference.methods.widths.SlicePredictor
report_sections: [sarto_core.methods.widths.report.scores_by_width]

widths: [0.2, 0.4, 0.6, 0.8, 1.0]
tiers: auto
draws: even
distill: true
even_start: true
accepts:
  widths: {min: 0.001, max: 1}
  tiers: {type: float, min: 0, words: [auto], list: true}
  draws: {type: float, min: 0, words: [even], list: true}
refuses:
  privacy: a step runs several widths on the same weights, and Opacus cannot clip such rows
  model.width: algorithm.widths gives the widths
  model.freeze: a frozen body has one width
  model.local_batchnorm: it keeps BatchNorm statistics for each width instead
  onboarding: it assigns its tiers, and measures its statistics, once for all clients
