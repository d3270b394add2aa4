name: stack
about: For tables, a blend of glm, trees and a forest that stays at each client
server_holds: each client's gradients, Hessians and histograms, from which a small client's rows can be worked out; never its forest
parts: [glm, trees, forest]
summed: true
sends:
  glm_sums: [model_update, column_statistics, label_counts, scores]
  trees_sums: [model_update, column_statistics, label_counts, scores]
  blend_sums: [model_update, label_counts, scores]
reveals:
  labels: {how: its sums count the rows of each class}
  scores: {how: its sums hold the loss on held-out rows}
strategy:
  _target_: strategies.tabular.Tabular
solver:
  _target_: client_app.solvers.tabular.Tabular
learner:
  _target_: sarto_core.tabular.model.TableLearner
report_sections: [sarto_core.report.parts.fitted_parts]

penalty: auto
effects: auto
reference: null
depth: auto
rate: auto
accepts:
  penalty: {type: float, min: 0, max: 1.0e+12, words: [auto]}
  effects: {words: [auto, none, intercept, slopes]}
  reference: {type: str, list: true, about_columns: true}
  depth: {type: int, min: 1, max: 8, words: [auto]}
  rate: {type: float, min: 0.001, max: 1, words: [auto]}
