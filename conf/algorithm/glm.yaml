name: glm
about: A generalised linear model for tables, with each client's coefficients shrunk toward the shared ones
server_holds: each client's gradients and Hessians, and its loss on held-out rows; never its own coefficients
parts: [glm]
summed: true
private: true
shares_noise: true
sends:
  glm_sums: [model_update, column_statistics, label_counts, scores]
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
formula: null
reference: null
accepts:
  penalty: {type: float, min: 0, max: 1.0e+12, words: [auto]}
  effects: {words: [auto, none, intercept, slopes]}
  formula: {type: str, about_columns: true}
  reference: {type: str, list: true, about_columns: true}
